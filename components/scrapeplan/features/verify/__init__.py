"""The prediction against a running Prometheus. Nothing here reads or prints."""
