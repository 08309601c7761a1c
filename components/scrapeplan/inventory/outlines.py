"""The outline of an object: its fields at their own paths, with a digest in place of each value.

Secrets, ConfigMaps and kinds that scrapeplan does not model may hold credentials, so their values
are dropped when they are read. An outline still shows which field differs between two revisions,
and whether the lines that differ are about metrics.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import Json, as_mapping, as_text

# `monitoring` and `exporter` are also common in host names, which say nothing about scraping.
# Nor does the placeholder for an unknown value.
ABOUT_METRICS = re.compile(
    r"(?i)metric|prometheus|telemetry|actuator|scrap(e(?!plan-unknown)|ing)|(service|pod)_?monitor"
    r"|(?<![./])(monitoring|exporter)(?!\.svc|\.\w+:\d|/|_otlp)"
)
# With these, well-known exporters move their metrics, ask for TLS or a login, or choose collectors.
_EXPORTER_SETTINGS = re.compile(
    r"--web\.(config(\.file)?=|route-prefix=/?\w|external-url=\w+://[^/\s]+/\w)"
    r"|basic_auth_users|tls_server_config"
    r"|--no-collector\.|--collector\.disable-defaults|--resources=[a-z,]+$"
)
# The names of an operator's or a scraper's settings that do not decide what is scraped.
_ROUTINE = re.compile(
    r"(?i)(?<![a-z])(log(s|ging|level|format)?|loki|image|reloader|traces|tracing|tz"
    r"|gogc|gomaxprocs|gomemlimit|retention)(?![a-z])|ownerreferences|web\.(enable-)?(tls|cert|key)"
)
# A release changes these, and they configure nothing.
_VERSION = re.compile(r"(?<![\d.])\d+\.\d+\.\d+(?!\.?\d)(-[\w.]+)?|@sha256:\w+")
_PORT_OR_PATH = re.compile(r"(?<![\w.])\d{2,5}(?![\w.])|(?<![\w/])/[\w/.-]+")
_SECTION = re.compile(r"\[\[?[\w.\"' -]+\]\]?")
# Certificates, keys, archives and Grafana dashboards hold no settings.
_NO_SETTINGS = re.compile(r'\A\s*-----BEGIN|\A\S{1000}|"(panels|rows)"\s*:\s*\[')
# Any other empty mapping counts as a value, since `metrics: {}` may turn something on.
_MAY_BE_EMPTY = ("annotations", "data", "labels", "spec")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class MaskedSetting(NamedTuple):
    """One flag, variable or line of configuration, with the sections that enclose it."""

    # The digest of the setting's text, without versions and without `ports_and_paths`.
    digest: str
    # The digest of each word in the setting that could be a port number or a URL's path.
    ports_and_paths: tuple[str, ...]
    is_about_metrics: bool
    # Whether the setting is about logs, images or the runtime.
    is_routine: bool


class Masked(str):
    """A value's digest, which takes the place of the value."""

    settings: tuple[MaskedSetting, ...] = ()


class Outline(NamedTuple):
    """An object's API group, and a way to get its masked body. Few bodies are ever asked for."""

    group: str
    # Equal for two objects whose masked bodies are equal.
    digest: str
    body: Callable[[], Json]


def of(body: Json, group: str) -> Outline:
    """Returns an object's outline. A Secret is masked at once, and other objects on demand."""
    metadata = as_mapping(body.get("metadata"))
    annotations = as_mapping(metadata.get("annotations"))
    content = {field: value for field, value in body.items() if field != "status"}
    content["metadata"] = {
        "labels": as_mapping(metadata.get("labels")),
        "annotations": {key: value for key, value in annotations.items() if key != _LAST_APPLIED},
    }
    text = json.dumps(content, sort_keys=True)
    if body["kind"] == "Secret":
        secret = masked(content)
        return Outline(group, digest(text), lambda: secret)
    return Outline(group, digest(text), lambda: masked(json.loads(text)))


def masked(value: Any, field: str = "") -> Any:
    """Returns a copy with each value masked. `field` is the key that holds the value."""
    if isinstance(value, dict) and (value or field in _MAY_BE_EMPTY):
        return {key: masked(inner, str(key)) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [masked(item, field) for item in value]
    text = as_text(value)
    result = Masked(digest(text))
    result.settings = tuple(settings_in(text, heading=field))
    return result


def digest(value: object) -> str:
    """Returns the digest of a value, whether or not it is masked already."""
    if isinstance(value, Masked):
        return str(value)
    return hashlib.sha256(as_text(value).encode(errors="replace")).hexdigest()[:24]


def settings_in(text: str, heading: str = "") -> Iterator[MaskedSetting]:
    """Yields a setting for each line of a configuration in any format. Comments are left out.

    A line counts together with the less indented lines above it and its `[section]`, so that
    `enabled: false` under `metrics:` is about metrics.
    """
    if _NO_SETTINGS.search(text):
        return
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text), indent=1, sort_keys=True)
    section, enclosing = "", list[tuple[int, str]]()
    for line in text.splitlines() or [""]:
        words = line.strip().rstrip(",")
        if words.startswith(("#", "//", ";")) or (text and not words.strip("{}[]()")):
            continue
        indent = len(line) - len(line.lstrip(" \t-")) + (not words.startswith("- "))
        if _SECTION.fullmatch(words):
            section, enclosing = words, []
        while enclosing and enclosing[-1][0] >= indent:
            enclosing.pop()
        # The limits keep a hostile file's cost in proportion to its size.
        yield _setting(f"{heading} {section}", [*(above for _, above in enclosing[:12]), words])
        enclosing.append((indent, words[:200]))


def _setting(heading: str, lines: list[str]) -> MaskedSetting:
    """Returns the masked setting for the last of `lines`. The other lines enclose it."""
    text = _VERSION.sub("", " ".join([heading, *lines]))
    # Only names count as routine: a namespace called `logging` is a value like any other.
    names = " ".join(re.split(r'[=:"]', line.lstrip('"- '))[0] for line in lines)
    return MaskedSetting(
        digest(_PORT_OR_PATH.sub("", text)),
        tuple(map(digest, _PORT_OR_PATH.findall(text))),
        is_about_metrics=bool(ABOUT_METRICS.search(text) or _EXPORTER_SETTINGS.search(text)),
        is_routine=bool(_ROUTINE.search(names)),
    )
