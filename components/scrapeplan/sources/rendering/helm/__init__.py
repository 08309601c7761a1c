"""Helm: reading a chart, fetching it from its repository, and running `helm template`."""
