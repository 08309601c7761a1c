"""Compares the desired objects with the cluster, and gives each one its action."""
