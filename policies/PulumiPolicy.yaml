description: Rules for Prometheus monitors
version: 0.1.0
runtime:
  name: python
  options:
    virtualenv: ../.venv
