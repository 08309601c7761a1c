"""Models Prometheus's side of alerting: an alert's labels, and the Alertmanagers that get it."""
