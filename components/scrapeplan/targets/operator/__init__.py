"""What prometheus-operator does: it accepts or rejects a monitor, and writes its scrape jobs."""
