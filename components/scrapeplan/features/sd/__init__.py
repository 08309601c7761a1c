"""Monitors as file_sd and http_sd, for a Prometheus that has no operator."""
