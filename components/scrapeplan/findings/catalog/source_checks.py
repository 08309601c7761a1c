"""Checks on sources that are rendered."""

from scrapeplan.findings.records import Check

BROKEN = Check("source/broken", "error")
DELETIONS_HELD = Check("source/deletions-held", "warning")
