"""Relabel rules as a monitor spells them. Users' text goes in as text, never as a pattern."""

import re
from functools import cache

from scrapeplan.inventory.resources import Json

META = "__meta_kubernetes_"
# The config reloader fills these in from its environment, before Prometheus reads its file.
RELOADER_VARIABLE = re.compile(r"\$\(\w+\)", re.ASCII)

_ESCAPES = {ord(character): f"\\{character}" for character in "\\.+*?()|[]{}^$"}


def literal(text: str) -> str:
    """Returns a regex that matches this text alone. Unlike `re.escape`, it leaves hyphens."""
    return text.translate(_ESCAPES)


@cache
def sanitised(key: str) -> str:
    """Returns a key as it appears in a meta label, as Prometheus's `SanitizeLabelName` does."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", key)


def keep(sources: list[str], regex: str) -> Json:
    """Returns a relabeling that keeps only targets whose source labels match the regex."""
    return {"action": "keep", "sourceLabels": sources, "regex": regex}


def drop(sources: list[str], regex: str) -> Json:
    """Returns a relabeling that drops targets whose source labels match the regex."""
    return {"action": "drop", "sourceLabels": sources, "regex": regex}


def keep_equal(source: str, other: str) -> Json:
    """Returns a relabeling that keeps targets whose two labels are equal. Needs Prometheus 2.41."""
    return {"action": "keepequal", "sourceLabels": [source], "targetLabel": other}


def rewrite(sources: list[str], regex: str, name: str, value: str = "${1}") -> Json:
    """Returns a rule that sets the label, if the regex matches the sources."""
    rule = {"action": "replace", "sourceLabels": sources, "targetLabel": name}
    return rule | {"regex": regex, "replacement": value}


def set_label(name: str, value: str) -> Json:
    """Returns a relabeling that sets a label to a literal value."""
    return {"action": "replace", "targetLabel": name, "replacement": value.replace("$", "$$")}


def copy_label(source: str, name: str) -> Json:
    """Returns a relabeling that copies the label `source` to the label `name`."""
    return {"action": "replace", "sourceLabels": [source], "targetLabel": name}


def drop_labels(*names: str) -> Json:
    """Returns a relabeling that removes these labels."""
    return {"action": "labeldrop", "regex": "|".join(names)}


def set_address(source: str, regex: str, address: str) -> Json:
    """Returns a relabeling that sets `__address__`, if the regex matches the source label."""
    return rewrite([source], regex, "__address__", address)
