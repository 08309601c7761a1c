"""The annotation keys that bear on scraping, gathered from the modules that read them."""

import re

from scrapeplan.intents import annotated, links
from scrapeplan.intents.conventions import CONVENTIONS

_READ = re.compile("|".join((annotated.KEYS, links.KEYS, *(each.keys for each in CONVENTIONS))))


def is_read(key: str) -> bool:
    """Returns whether scrapeplan reads this annotation, under any convention."""
    return _READ.fullmatch(key) is not None
