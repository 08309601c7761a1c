"""The `server/*` checks: Prometheus servers that scrape nothing."""
