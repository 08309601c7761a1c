"""A running Prometheus, and scrape jobs in its own format."""
