"""The `annotation/*` checks: annotations that have no effect."""
