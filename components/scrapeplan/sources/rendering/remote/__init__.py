"""Fetching git repositories and files from other hosts, and the cache that charts use too."""
