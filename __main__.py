"""Keeps the cluster's monitors in step with the sources in stacks/Pulumi.<stack>.yaml."""

import scrapeplan

# Everything that could stop the run is checked here, before any resource is registered.
plan = scrapeplan.plan_stack()

scrapeplan.StackMonitors("monitors", plan)
