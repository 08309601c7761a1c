"""One package for each command that has logic of its own. None imports another."""
