"""Checks on scrapes of pods that have Istio's sidecar."""

from scrapeplan.findings.records import Check

STRICT_MTLS = Check("istio/strict-mtls", "warning")
UNASKED = Check("istio/unasked-scrape", "info")
VISIBLE_SERVICES = Check("istio/visible-services", "info")
