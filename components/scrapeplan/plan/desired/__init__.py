"""The objects that each request needs, before they are compared with the cluster."""
