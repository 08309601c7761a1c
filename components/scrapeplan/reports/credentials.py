"""Hides the credentials in any record that is about to be reported.

Predictions need the real values, so they are hidden last.
"""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from operator import is_
from typing import Any, TypeVar, cast

from scrapeplan.inventory.credentials import PARAM_PREFIX, Redactor, in_prose
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.rules.impact.losses import SeriesLoss
from scrapeplan.sources import inline_credentials
from scrapeplan.sources.prometheus.client import ActiveTarget
from scrapeplan.sources.prometheus.redaction import redacted_rule
from scrapeplan.targets.differences import TargetDifference
from scrapeplan.targets.prometheus.jobs import Job
from scrapeplan.targets.prometheus.relabel import Effect, RelabelRule
from scrapeplan.targets.prometheus.scraping import Target, Trace

_Record = TypeVar("_Record")
# By id and mode: the original, kept so that its id is not reused, and its redacted form.
_Cache = dict[tuple[int, bool], tuple[Any, Any]]

_REDACTOR = Redactor()
# A path with a query, as a finding about it quotes it.
_QUOTED_PATH = re.compile(r'(?<=")[^\s":?]*\?[^\s"]+')


def hidden(record: _Record) -> _Record:
    """Returns the record with `HIDDEN` for each login and credential parameter in its URLs."""
    return cast(_Record, _hidden(record, True, {}))


def _hidden(value: Any, is_prose: bool, cache: _Cache) -> Any:
    """As `_redacted`, but once per record, since many impacts share their causes and findings."""
    key = (id(value), is_prose)
    if key not in cache:
        cache[key] = (value, _redacted(value, is_prose, cache))
    return cache[key][1]


def _redacted(value: Any, is_prose: bool, cache: _Cache) -> Any:
    """Returns a value with its credentials hidden, searching the records inside it too.

    In prose only whole URLs are searched. Elsewhere a string may be an address with no scheme.
    """
    match value:
        case str() if "@" not in value and "=" not in value:
            return value
        case str() if is_prose:
            return _QUOTED_PATH.sub(lambda path: _REDACTOR.text(path[0]), in_prose(value))
        case str():
            return _REDACTOR.text(value)
        # No report prints a job or a loss, and each alert may have a loss for every target.
        case None | int() | Ref() | Location() | Job() | SeriesLoss():
            return value
        case RelabelRule():
            return redacted_rule(value, _REDACTOR)
        case TargetDifference(name="params", is_label=False):
            return value._replace(before=_query(value.before), after=_query(value.after))
        case Effect():
            value = value._replace(
                value=_REDACTOR.label(_joined_param_names(value.rule), value.value)
            )
        case Mapping() if not is_prose:
            return {name: _label(name, text) for name, text in value.items()}
    is_prose = is_prose and not isinstance(value, ActiveTarget | TargetDifference | Target | Trace)
    if isinstance(value, tuple | list):
        items = [_hidden(inner, is_prose, cache) for inner in value]
        return value if all(map(is_, items, value)) else getattr(value, "_make", type(value))(items)
    if is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name) for field in fields(value)}
        new = {name: _hidden(inner, is_prose, cache) for name, inner in old.items()}
        return value if all(map(is_, new.values(), old.values())) else replace(value, **new)
    return value


def _label(name: str, value: str) -> str:
    """Redacts a label's value. A `__meta_` label is public, unless it sets URL parameters."""
    if name.startswith("__meta_") and "_annotation_" in name:
        return inline_credentials.in_annotation(name, value)
    return _REDACTOR.label("" if name.startswith("__meta_") else name, value)


def _query(params: str | None) -> str | None:
    """Redacts a query string that has no leading `?`."""
    return params and _REDACTOR.text(f"?{params}")[1:]


def _joined_param_names(rule: RelabelRule) -> str:
    """Returns a rule's `__param_` labels as one name, which is a credential's if any of them is."""
    return ";".join(name for name in rule.source_labels if name.startswith(PARAM_PREFIX))
