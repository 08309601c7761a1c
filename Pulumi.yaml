name: scrapeplan
description: Prometheus scrape targets as code
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
options:
  # Without this, a monitor that was edited or deleted by hand counts as unchanged.
  refresh: always
