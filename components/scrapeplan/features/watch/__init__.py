"""`scrapeplan watch`: runs Pulumi whenever the plan differs from the cluster."""
