"""The annotation conventions. For one subject, the first that asks for a scrape wins."""

from scrapeplan.intents.conventions import native, prometheus_io, rancher

CONVENTIONS = (native.CONVENTION, rancher.CONVENTION, prometheus_io.CONVENTION)
