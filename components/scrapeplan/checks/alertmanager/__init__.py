"""Checks of Alertmanager and its configuration."""
