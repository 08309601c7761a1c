"""`postBuild`, as SubstituteVariables in fluxcd/pkg/kustomize does it."""

import fnmatch
import re
from collections.abc import Callable
from typing import Any

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering.records import mapping, with_texts

_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
_EXPANSION = re.compile(r"\$\$|\$\{(#?)(\w+)((?:[^{}]|\{[^{}]*\})*)\}")
_SLICE = re.compile(r": ?(-?\d+)(?::(\d+))?")
# Text that Flux's YAML writer would put in quotes, or in a block.
_QUOTED = re.compile(r"""^[-?:\s,\[\]{}#&*!|>'"%@`]|: | #|\n|[:\s]$""")

# A variable's value. The second argument says whether the expression has a default.
Lookup = Callable[[str, bool], str]


def substituted(body: Json, lookup: Lookup) -> Json:
    if any(
        mapping(body, "metadata", e).get(_SWITCH) == "disabled" for e in ("labels", "annotations")
    ):
        return body

    def change(text: str) -> Any:
        if "$" not in text or (result := expanded(text, lookup)) == text:
            return text
        if _QUOTED.search(text):
            return result
        # Flux substitutes in YAML text, so `${PORT}` becomes a number.
        try:
            return documents.parse(f"value: {result}")[0].data["value"]
        except documents.DocumentError:
            return result

    changed: Json = with_texts(body, change)
    return changed


def expanded(text: str, lookup: Lookup) -> str:
    def expand(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        length, name, rest = found.groups()
        default = re.match(":?[-=]", rest)
        value = lookup(name, bool(default))
        if default:
            return value or expanded(rest[default.end() :], lookup)
        return str(len(value)) if length else _modified(value, expanded(rest, lookup))

    return _EXPANSION.sub(expand, text)


def _modified(value: str, how: str) -> str:
    cases = {"^^": str.upper, ",,": str.lower, "^": str.upper, ",": str.lower}
    if how in cases:
        cut = len(value) if len(how) == 2 else 1
        return cases[how](value[:cut]) + value[cut:]
    if part := _SLICE.fullmatch(how):
        return value[int(part[1]) :][: int(part[2]) if part[2] else None]
    if replacing := re.fullmatch(r"/([/#%]?)([^/]*)/?(.*)", how):
        mode, old, new = replacing.groups()
        pattern = {"#": "^{}", "%": "{}$"}.get(mode, "{}").format(re.escape(old))
        return re.sub(pattern, lambda _: new, value, count=int(mode != "/"))
    if trimming := re.fullmatch(r"(##?|%%?)(.*)", how):
        mode, pattern = trimming.groups()
        for size in sorted(range(len(value) + 1), reverse=len(mode) == 2):
            cut = size if "#" in mode else len(value) - size
            gone, kept = (value[:cut], value[cut:]) if "#" in mode else (value[cut:], value[:cut])
            if fnmatch.fnmatchcase(gone, pattern):
                return kept
    return value
