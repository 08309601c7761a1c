description: Rules for Prometheus monitors
version: 0.1.0
runtime:
  name: python
  options:
    # Otherwise a uv.lock or poetry.lock in this folder or above would choose the toolchain.
    toolchain: pip
    virtualenv: ../.venv
