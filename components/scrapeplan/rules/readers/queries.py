"""Makes PromQL of a reader's query templates."""

import re
from collections.abc import Iterable, Mapping

from scrapeplan.inventory.kubernetes import names

# Stands for a value that is not known. Like any Grafana variable, it matches anything.
ANY = "${value}"
# The value for `{{.window}}` in Sloth's queries. Of the windows that Sloth uses by default, the
# shortest is the first to hold too few samples.
SLOTH_VALUES = {"window": "5m"}

# `{{ args.name }}` and `{{.window}}`, or prometheus-adapter's `<<.Series>>`.
_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|<<([^<>]*)>>")


def filled_in(template: str, values: Mapping[str, str]) -> str:
    """Returns the template with its value, or else `ANY`, in place of each placeholder."""
    text = _PLACEHOLDER.sub(
        lambda match: values.get((match[1] or match[2] or "").strip(" -."), ANY), template
    )
    return text.replace(names.UNKNOWN, ANY)


def all_of(queries: Iterable[str]) -> str:
    """Returns a query that has no answer if one of these has none. A query may end in a comment."""
    return " and on () ".join(f"({query}\n)" for query in queries if query)
