"""The `rule/*` checks: alerting and recording rules that are not loaded, or cannot fire."""
