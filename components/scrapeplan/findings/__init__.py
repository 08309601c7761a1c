"""Findings: what scrapeplan reports about an object."""
