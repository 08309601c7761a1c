"""The way from an alerting rule to a receiver: its labels, and the Alertmanagers that get it."""
