"""Which PrometheusRules each server loads, and why the operator rejects the others."""
