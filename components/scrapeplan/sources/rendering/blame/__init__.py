"""Tracing a rendered field, or a difference between two renderings, to its line in a file."""
