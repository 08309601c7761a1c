"""Checks on targets outside the cluster."""

from scrapeplan.findings.records import Check

BAD_ADDRESS = Check("external/bad-address", "error")
NO_BACKEND = Check("external/no-backend", "warning")
