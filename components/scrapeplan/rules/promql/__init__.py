"""Parsing PromQL down to its selectors."""
