"""Validated types for single values in specs, annotations and settings.

A value that the API server would refuse is refused here, or it would fail the run for every team.
"""

import re
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from scrapeplan.errors import TEMPLATE_FIX, suggestion
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.resources import as_text
from scrapeplan.parsing import durations, validation
from scrapeplan.parsing.validation import Text, refuse

DNS_LABEL = names.DNS_LABEL


def port(value: Any) -> int | str:
    """Returns a port number or a lower-case port name. Raises a validator's error for others."""
    # Pulumi's Outputs hold every number as a float.
    text = as_text(value).strip().lower().removesuffix(".0")
    if re.fullmatch(r"[-+]?[0-9]{1,9}", text):
        if not 1 <= int(text) <= 65535:
            raise refuse(f"{text} is not a port number", "Use a number from 1 to 65535.")
        return int(text)
    if isinstance(value, str) and re.fullmatch(DNS_LABEL, text) and not text.isdigit():
        return text
    raise refuse(
        f'"{as_text(value).strip()}" is not a port', "Use the pod's port number, or a port's name."
    )


def _duration(value: Any) -> str:
    """Returns a Prometheus duration above zero, in lower case, or raises a validator's error."""
    text = as_text(value).strip().lower()
    if not durations.milliseconds(text):
        fix = "Use whole numbers with units, above zero, such as 30s or 1m30s."
        raise refuse(f'"{as_text(value).strip()}" is not a duration', fix)
    return text


def any_case(literal: Any) -> BeforeValidator:
    """Returns a validator that takes the choices of a `Literal` in any letter case."""
    choices: tuple[str, ...] = get_args(literal)
    by_folded = {choice.lower(): choice for choice in choices}

    def choose(value: Any) -> str:
        text = as_text(value).strip()
        if text.lower() not in by_folded:
            raise refuse(f'"{text}" is not allowed', suggestion(text, choices))
        return by_folded[text.lower()]

    return BeforeValidator(choose)


def matching_pattern(pattern: str | re.Pattern[str], what: str, fix: str) -> AfterValidator:
    """Returns a validator that strips a text and refuses it unless the pattern matches it whole."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text.strip()):
            raise refuse(f'"{text}" is not {what}', fix)
        return text.strip()

    return AfterValidator(check)


def url_path(text: str) -> str:
    """Returns the path with a leading slash. Prometheus requests the same URL either way."""
    return "/" + text.strip().removeprefix("/")


def path_fault(text: str) -> tuple[str, str] | None:
    """Returns the problem and the fix for a path that would break once Prometheus escapes it."""
    if validation.is_template(text):
        return f'"{text}" is not a path', TEMPLATE_FIX
    if "?" in text:
        return f'"{text}" has a query, whose ? Prometheus would escape', "Give it as a parameter."
    if re.match(r"\s*https?://", text):
        return f'"{text}" is a URL', "Give the path alone."
    return None


def _valid_url_path(text: str) -> str:
    if fault := path_fault(text):
        raise refuse(*fault)
    return url_path(text)


def _refuse_template_braces(text: str) -> str:
    if validation.is_template(text):
        raise refuse(f'"{text}" has braces', TEMPLATE_FIX)
    return text


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Port = Annotated[
    Any,
    PlainValidator(port),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 1, "maximum": 65535}),
]
Duration = Annotated[
    str,
    BeforeValidator(_duration),
    WithJsonSchema({"type": "string", "pattern": "^([0-9]+(y|w|d|h|m|s|ms))+$"}),
]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Word = Annotated[Text, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
Rendered = Annotated[Text, AfterValidator(_refuse_template_braces)]
UrlPath = Annotated[Word, AfterValidator(_valid_url_path)]
Namespace = Annotated[
    Text,
    matching_pattern(DNS_LABEL, "a namespace name", "Use lower-case letters, digits and hyphens."),
]
_LABEL_FIX = "Use up to 63 letters, digits, -, _ and ., with a letter or digit at each end."
LabelKey = Annotated[Text, matching_pattern(names.LABEL_KEY, "a label key", _LABEL_FIX)]
LabelValue = Annotated[Text, matching_pattern(names.LABEL_VALUE, "a label value", _LABEL_FIX)]
TargetLabel = Annotated[
    Text,
    matching_pattern(
        r"[a-zA-Z_][a-zA-Z0-9_]*",
        "a Prometheus label name",
        "Use letters, digits and underscores, and no digit first.",
    ),
]
