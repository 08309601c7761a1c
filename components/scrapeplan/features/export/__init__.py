"""`export`: what decides a server's targets, without its credentials."""
