name: scrapeplan
description: Prometheus scrape targets as code
runtime:
  name: python
  options:
    # Otherwise a uv.lock or poetry.lock in this folder or above would choose the toolchain.
    toolchain: pip
    virtualenv: .venv
stackConfigDir: stacks
options:
  # Without this, a monitor that was edited or deleted by hand counts as unchanged.
  refresh: always
