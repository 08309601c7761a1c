"""The annotation keys that bear on scraping, gathered from the modules that read them."""

import re

from scrapeplan.intents import annotated, links
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Resource, dig

_READ = re.compile(
    "|".join((annotated.KEYS, links.KEYS, *(convention.keys for convention in CONVENTIONS)))
)


def is_read(key: str) -> bool:
    """Returns whether scrapeplan reads this annotation, under any convention."""
    return _READ.fullmatch(key) is not None


def has_scrape_annotation(resource: Resource) -> bool:
    """Returns whether an object or its pod template has an annotation that scrapeplan reads."""
    holders = (resource.body, workloads.template(resource))
    return any(is_read(key) for holder in holders for key in dig(holder, "metadata", "annotations"))
