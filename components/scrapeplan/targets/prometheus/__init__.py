"""What Prometheus does with a scrape job: discovery, relabelling and de-duplication."""
