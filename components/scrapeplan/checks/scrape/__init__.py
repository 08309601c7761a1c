"""The `scrape/*` checks: targets that Prometheus cannot reach, or scrapes twice."""
