"""Typed views of Kubernetes's own kinds, and the API server's rules for them."""
