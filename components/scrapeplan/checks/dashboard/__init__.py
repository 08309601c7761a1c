"""The `dashboard/*` checks: dashboards that do not reach Grafana."""
