"""What reads the targets' series: alerting rules, recording rules and dashboards."""
