"""Relabel rules as a monitor spells them. Users' text goes in as text, never as a pattern."""

import re
from functools import cache

from scrapeplan.inventory.resources import Json

META = "__meta_kubernetes_"
# The config reloader fills these in from its environment, before Prometheus reads its file.
RELOADER_VARIABLE = re.compile(r"\$\(\w+\)", re.ASCII)

_ESCAPES = {ord(each): f"\\{each}" for each in "\\.+*?()|[]{}^$"}


def literal(text: str) -> str:
    """Returns a regex that matches this text alone. Unlike `re.escape`, it leaves hyphens."""
    return text.translate(_ESCAPES)


@cache
def sanitised(key: str) -> str:
    """Returns a key as it appears in a meta label, as Prometheus's `SanitizeLabelName` does."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", key)


def keep(sources: list[str], regex: str) -> Json:
    return {"action": "keep", "sourceLabels": sources, "regex": regex}


def drop(sources: list[str], regex: str) -> Json:
    return {"action": "drop", "sourceLabels": sources, "regex": regex}


def keep_equal(source: str, other: str) -> Json:
    """Needs Prometheus 2.41."""
    return {"action": "keepequal", "sourceLabels": [source], "targetLabel": other}


def rewrite(sources: list[str], regex: str, name: str, value: str = "${1}") -> Json:
    """Returns a rule that sets the label, if the regex matches the sources."""
    rule = {"action": "replace", "sourceLabels": sources, "targetLabel": name}
    return rule | {"regex": regex, "replacement": value}


def set_label(name: str, value: str) -> Json:
    return {"action": "replace", "targetLabel": name, "replacement": value.replace("$", "$$")}


def copy_label(source: str, name: str) -> Json:
    return {"action": "replace", "sourceLabels": [source], "targetLabel": name}


def drop_labels(*names: str) -> Json:
    return {"action": "labeldrop", "regex": "|".join(names)}


def set_address(source: str, regex: str, address: str) -> Json:
    return rewrite([source], regex, "__address__", address)
