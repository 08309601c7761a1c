"""Typed views of prometheus-operator's kinds: monitors, and the servers that select them."""
