"""The `monitor/*` checks: mistakes in a monitor, whoever wrote it."""
