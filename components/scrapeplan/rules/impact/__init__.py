"""The rules and panels that a change leaves without series."""
