"""A HelmRelease's values, as ChartValuesFromReferences in fluxcd/pkg/chartutil merges them."""

import json
import re
from collections.abc import Sequence
from typing import Any

from scrapeplan.inventory.resources import FieldPath, Json
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.records import BrokenError, RenderError, mapping, merged

# One `path=value` of Helm's --set syntax. The value is a list in braces, or text up to a comma.
_ASSIGNMENT = re.compile(r"(?s)((?:\\.|[^\\=,])+)=(?:\{((?:\\.|[^\\}])*)\}|((?:\\.|[^\\,])*)),?")
_PATH_STEP = re.compile(r"((?:\\.|[^.\[\\])+)|\[(\d{1,4})\]")
_LIST_ITEM = re.compile(r"(?s)((?:\\.|[^\\,])*),")


class ValuesFrom(Spec):
    kind: str
    name: str
    values_key: str = "values.yaml"
    target_path: str = ""
    optional: bool = False
    literal: bool = False


def merge(context: DeployerContext, references: Sequence[ValuesFrom], inline: Json) -> Json:
    """Returns the values of `valuesFrom`, in order, with the inline values laid over them.

    Flux merges the inline values before each `targetPath` too, sets that path in place, and
    merges them again at the end. A `targetPath` therefore beats an inline value only where it
    writes into a mapping or list that the result shares with the inline values. `merged` shares
    as Flux's MergeMaps does, so the same steps give the same answer.
    """
    inline = json.loads(json.dumps(inline))  # A deep copy, in which YAML aliases share nothing.
    values: Json = {}
    for reference in references:
        name = f"{reference.kind.lower()}/{context.about.ref.namespace}/{reference.name}"
        text = _read(context, reference, name)
        if text is None:
            continue
        if reference.target_path:
            values = merged(values, inline)
            for path, value in _assignments(reference, text, name):
                _set_in_place(values, path, value, name)
        else:
            values = merged(values, json.loads(json.dumps(parse(text, name))))
    return merged(values, inline)


def parse(text: str, name: str) -> Json:
    """Returns the values in a YAML text. `name` is what an error calls the text."""
    try:
        parsed = [document.data for document in documents.parse(text, last_key_wins=True)]
    except documents.DocumentError as error:
        raise BrokenError(f"the values in {name} are {error.problem}") from error
    if parsed and not isinstance(parsed[0], dict):
        raise BrokenError(f"the values in {name} are not a mapping")
    return mapping(parsed[0]) if parsed else {}


def _read(context: DeployerContext, reference: ValuesFrom, name: str) -> str | None:
    """Returns a reference's text. None if it is optional and absent, or cannot be known here."""
    values_key = "" if reference.target_path else reference.values_key
    try:
        entries = context.entries(reference.kind, reference.name, reference.optional, values_key)
    except RenderError as error:
        context.doubts.append(error.reworded(f"some of its values are unknown, since {error}"))
        return None
    text = (entries or {}).get(reference.values_key)
    if text is None and not reference.optional:
        raise BrokenError(f'{name} has no key "{reference.values_key}"')
    if text and secrets.ENCRYPTED in text:
        context.doubts.append(RenderError(f"some of its values are in {name}, which is encrypted"))
        return None
    return text


def _assignments(reference: ValuesFrom, text: str, name: str) -> list[tuple[FieldPath, Any]]:
    """Returns what `--set targetPath=text` sets. After a comma, the text may set further paths."""
    if reference.literal:
        return [(_parse_path(reference.target_path), text)]
    is_quoted = text.startswith(("'", '"')) and text.endswith(text[0])
    line = reference.target_path + "=" + (text.strip("'\"") if is_quoted else text)
    convert = _unescape if is_quoted else _typed
    assignments, position = list[tuple[FieldPath, Any]](), 0
    while position < len(line):
        match = _ASSIGNMENT.match(line, position)
        if match is None:
            raise BrokenError(
                f'Flux reads "{reference.values_key}" of {name} as Helm\'s --set does, and cannot '
                "parse it. Put a backslash before each comma"
            )
        path, items, scalar = match.groups()
        if items is None:
            assignments.append((_parse_path(path), convert(scalar)))
        else:
            assignments.append(
                (_parse_path(path), list(map(convert, _LIST_ITEM.findall(f"{items},"))))
            )
        position = match.end()
    return assignments


def _parse_path(text: str) -> FieldPath:
    """Splits a path of Helm's --set syntax, such as `a.b[0].c`, into its steps."""
    return tuple(int(index) if index else _unescape(key) for key, index in _PATH_STEP.findall(text))


def _unescape(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text)


def _typed(text: str) -> Any:
    """Returns a value as --set reads it: an integer, a boolean, null or text."""
    text = _unescape(text)
    if re.fullmatch(r"0|[-+][0-9]{1,18}|[1-9][0-9]{0,17}", text):
        return int(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _set_in_place(holder: Any, path: FieldPath, value: Any, name: str) -> Any:
    """Sets a path in a mapping or list and returns it. As in Go, a list that grows is a copy."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    fits = isinstance(holder, dict) if isinstance(step, str) else isinstance(holder, list)
    if not fits:
        raise BrokenError(f"the targetPath of {name} leads through a value of another type")
    inner: Any = [] if rest and isinstance(rest[0], int) else {}
    if isinstance(step, str):
        inner = holder.get(step, inner)
    elif step >= len(holder):
        if rest and value == "":
            return holder  # Helm's parser meets the end of its input before it adds the new item.
        holder = holder + [None] * (step + 1 - len(holder))
    elif isinstance(holder[step], type(inner)):
        inner = holder[step]
    holder[step] = _set_in_place(inner, rest, value, name)
    return holder
