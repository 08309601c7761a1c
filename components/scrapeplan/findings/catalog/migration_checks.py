"""Checks that only `migrate` makes."""

from scrapeplan.findings.records import Check

TLS_VERIFIED = Check("migration/tls-verified", "warning")
