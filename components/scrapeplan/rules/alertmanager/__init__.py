"""Models Alertmanager: the configuration that the operator writes, and its routing of alerts."""
