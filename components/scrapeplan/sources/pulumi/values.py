"""Pulumi's secret and unknown values, and what takes their place in a resource's inputs.

The provider marks a whole list as secret if one value in it is. Such a list keeps its names, its
ports and what is public anyway. Every other value in it gets a stand-in.
"""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, quote_plus

from scrapeplan.inventory import outlines
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import FieldPath, Json, as_text, dotted
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.deployers.secret_placeholders import (
    Masks,
    is_credential,
    needs_stand_in,
)
from scrapeplan.sources.rendering.records import leaves, value_at

# Pulumi's signatures: the key and value that mark a secret, and a value that is not known yet.
_SIGNATURE, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"
_PULUMI_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"

# The fields of a secret list that keep their values: names, ports, and words out of a fixed few.
_STRUCTURE = re.compile(
    r"(?:.*\.)?(?:name|(?![uU]ser)[a-z][a-zA-Z]*(?:Name|Port|Policy|Mode)|namespace|port|protocol"
    r"|scheme|type|kind|apiVersion|fieldPath|operator|effect|action|targetLabel"
    r"|sourceLabels\[\d+\]|(?:\w+KeyRef|matchExpressions\[\d+\]|tolerations\[\d+\])\.key"
    r"|(?:basicAuth|authorization|oauth2|tlsConfig)\..*\.key|bearerTokenSecret\.key"
    r"|rules\[\d+\]\.(?:alert|record|labels\.severity))"
)
_LABEL = re.compile(r".*([lL]abels|[sS]elector)\..*")
# For a field whose own name says nothing, the field beside it that names its value.
_NAMED_BY = {"value": "name", "replacement": "targetLabel"}
# A flag with no value, an address to listen on, or a regex or replacement with no word in it.
_HARMLESS = re.compile(
    r"--[a-z][a-z.-]*|(?:0\.0\.0\.0|127\.0\.0\.1|localhost)?:\d{1,5}"
    r"|(?:\$\d|\$\{\d\}|\\d|[][().*+?^$:;/])+"
)
# The parts of an image other than its program's name and its version, such as a private registry.
_PRIVATE_IN_IMAGE = re.compile(r"(?<![^/:@])(?![a-z-]+(?:[/:@]|$)|v?\d+(?:\.\d+)+(?:@|$))[^/:@]+")
_VERSION = re.compile(r"v?\d+(?:\.\d+)+(?:-[a-z]+)?")
# The parts of PromQL other than names and numbers: what stands in quotes, and comments.
_TEXT_IN_QUERY = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\])*)\1|#.*""")
_FLAG = re.compile(r"(?s)(--?[a-z][\w.-]*=)(.*)")
_SETTING = re.compile(r"data\..*|.*\.(?:args\[\d+\]|command\[\d+\]|env\[\d+\]\.value)")
# A secret such as "postgres" may also be a name or a label by chance.
_ORDINARY_WORD = re.compile(r"[a-z]{1,12}|.{0,5}")


def _is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get(_SIGNATURE) == _SECRET


def revealed(value: Any, secret_paths: list[FieldPath], path: FieldPath = ()) -> Any:
    """Returns a value with its secrets in the clear, and adds their paths to `secret_paths`."""
    if _is_secret(value):
        secret_paths.append(path)
        # The state has a secret as JSON text, and a call to a provider has it as it is.
        text = value.get("plaintext")
        plain = value.get("value", UNKNOWN) if text is None else json.loads(text)
        return revealed(plain, secret_paths, path)
    if isinstance(value, dict):
        return {key: revealed(inner, secret_paths, (*path, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [revealed(item, secret_paths, (*path, i)) for i, item in enumerate(value)]
    return value.replace(_PULUMI_UNKNOWN, UNKNOWN) if isinstance(value, str) else value


def secret_at(inputs: Json, path: FieldPath) -> Any:
    """Returns the value at a path, marked as a secret. It is unknown if the inputs lack it."""
    value = value_at(inputs, path)
    if value is None:
        value = value_at(revealed(inputs, []), path)
    return {_SIGNATURE: _SECRET} | ({} if value is None else {"plaintext": json.dumps(value)})


def secrets_in(data: Any) -> Iterator[str]:
    """Yields the secret values in Pulumi's JSON, without the names and ports of a secret list."""
    for secret in map(json.loads, _plaintexts(data)):
        for path, leaf in leaves(secret):
            if not (isinstance(secret, list) and _STRUCTURE.fullmatch(dotted(path))):
                yield as_text(leaf)


def single_secrets_in(data: Any) -> Iterator[str]:
    """Yields the texts in Pulumi's JSON that are secret by themselves, and not with their list."""
    return (json.loads(text) for text in _plaintexts(data) if text.startswith('"'))


def _plaintexts(data: Any) -> Iterator[str]:
    """Yields each value that Pulumi's JSON marks as secret, as JSON text."""
    if _is_secret(data):
        yield data.get("plaintext", "null")
    elif isinstance(data, dict | list):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _plaintexts(inner)


def secrets_of_configs(configs: Sequence[Json]) -> set[str]:
    """Returns the certain secrets in outputs of `pulumi config --json --show-secrets`.

    The first output is today's. What that has in the open is a secret no longer.
    """
    entries = [entry for config in configs[:1] for entry in config.values()]
    plain = {as_text(entry.get("value")) for entry in entries if not entry.get("secret")}
    # One secret marks a whole structured value, so only the key can tell which it is.
    marked = _marked_in(configs)
    return {text for (_, *path), text in marked if not path or is_credential(tuple(path))} - plain


def _marked_in(configs: Sequence[Json]) -> Iterator[tuple[FieldPath, str]]:
    """Yields each value in the configurations' secret entries. Its path starts with their key."""
    for key, entry in (item for config in configs for item in config.items()):
        if entry.get("secret"):
            for path, leaf in leaves(entry.get("objectValue", entry.get("value"))):
                yield (key, *path), as_text(leaf)


def encodings(text: str) -> set[str]:
    """Returns a secret as it is, and as a program may put it into a URL or a header."""
    raw = text.encode(errors="replace")
    # JavaScript's `encodeURIComponent` leaves more characters alone than Python and Go do.
    quoted = (quote(raw, safe) for safe in ("", "/", "!*'()"))
    return {text, *quoted, quote_plus(raw), b64encode(raw).decode()}


def _is_name(field: str) -> bool:
    return bool(_STRUCTURE.fullmatch(field) or _LABEL.fullmatch(field) or field.endswith(".image"))


@dataclass(frozen=True)
class Masker:
    """Puts stand-ins in the place of one program's secrets."""

    masks: Masks
    # Finds the stack's secrets in any text, since a chart's children lose Pulumi's mark.
    known: re.Pattern[str] | None
    # What the program's resources have in the open too, and so is no secret.
    open_values: Collection[str]
    # Tells whether the code or the stack's file spells a text out, other than as a secret.
    is_in_code: Callable[[str], bool]

    @classmethod
    def of(
        cls,
        masks: Masks,
        configs: Sequence[Json],
        marked: Iterable[str],
        inputs: Sequence[tuple[Json, Collection[FieldPath]]],
        is_in_code: Callable[[str], bool],
    ) -> "Masker":
        """Returns the masker for resources with these inputs, each with its secret paths.

        `marked` are the texts that Pulumi marks as secret anywhere in the stack.
        """
        in_the_open = [
            (path, value)
            for data, secret_paths in inputs
            for path, value in leaves(data)
            if isinstance(value, str) and not any(path[: len(at)] == at for at in secret_paths)
        ]
        configured = secrets_of_configs(configs)
        # Any other value of a structured entry may be its secret, unless the stack's file shows it.
        shown = {path for path, text in _marked_in(configs[:1]) if is_in_code(text)}
        beside = {
            text
            for path, text in _marked_in(configs)
            if path not in shown and not _ORDINARY_WORD.fullmatch(text)
        }
        certain = {text for text in configured if not _ORDINARY_WORD.fullmatch(text)}
        patterns = {form: re.escape(form) for text in certain for form in encodings(text)}
        # Pulumi also marks whatever derives from a secret, such as a name. So the other secrets
        # count only as whole words, and only if no name or label has them in the open.
        if others := {*configured, *beside, *marked} - certain:
            names = "\n".join({value for path, value in in_the_open if _is_name(dotted(path))})
            for text in others:
                words = {form: rf"(?<!\w){re.escape(form)}(?!\w)" for form in encodings(text)}
                if needs_stand_in((), text) and not (
                    re.search(words[text], names) or is_in_code(text)
                ):
                    patterns |= words
        known = "|".join(patterns[text] for text in sorted(patterns, key=len, reverse=True))
        open_values = {value for _, value in in_the_open}
        return cls(masks, re.compile(known) if known else None, open_values, is_in_code)

    def masked(self, inputs: Json, secret_paths: Collection[FieldPath], urn: str) -> Any:
        """Returns a resource's inputs with no secret in them, but for the values of a Secret."""

        def visit(value: Any, path: FieldPath, is_hidden: bool, name: str) -> Any:
            if path in (("data",), ("stringData",)) and secrets.is_secret(inputs):
                return value
            is_hidden |= path in secret_paths
            if isinstance(value, dict):
                # The name of a variable tells whether its `value` is a credential.
                return {
                    key: visit(
                        inner,
                        (*path, key),
                        is_hidden,
                        as_text(value.get(_NAMED_BY[key])) if key in _NAMED_BY else key,
                    )
                    for key, inner in value.items()
                }
            if isinstance(value, list):
                return [visit(item, (*path, i), is_hidden, name) for i, item in enumerate(value)]
            if isinstance(value, str) and self.known:
                value = self.known.sub(lambda match: self._stand_in(match[0], urn), value)
            if (
                not is_hidden
                or value == UNKNOWN
                or (isinstance(value, str) and value in self.open_values)
            ):
                return value
            if path in secret_paths:
                return self._stand_in(value, urn, name)
            return self._in_secret_list(value, dotted(path), urn, name)

        return visit(inputs, (), False, "") if secret_paths or self.known else inputs

    def _in_secret_list(self, value: Any, field: str, urn: str, name: str) -> Any:
        """Returns what stands for a value that may be secret, or may only lie beside a secret."""
        text = as_text(value)
        is_harmless = _HARMLESS.fullmatch(text) and not is_credential((name,))
        if is_harmless or _STRUCTURE.fullmatch(field):
            return value
        if isinstance(value, str) and not is_credential((name,)):
            if field.endswith("image.tag") and _VERSION.fullmatch(text):
                return value
            if name == "image":
                return _PRIVATE_IN_IMAGE.sub(lambda part: self._unless_public(part[0], urn), text)
            if name == "expr":
                return _TEXT_IN_QUERY.sub(lambda quoted: self._in_query(quoted, urn), text)
            # The prediction needs the text of these, and rules find their targets by `job`.
            is_needed = name in ("regex", "separator", "job") or text.startswith("/")
            if is_needed and self._is_public(text):
                return value
        if not isinstance(value, str) or not _SETTING.fullmatch(field):
            return self._stand_in(value, urn, name)
        if flag := _FLAG.fullmatch(text):
            return flag[1] + self._in_secret_list(flag[2], field, urn, flag[1].strip("-="))
        # A change to a program's setting counts as unknown only if it speaks of metrics.
        stand_in = self._stand_in(text, urn, name)
        is_about_metrics = stand_in != text and outlines.ABOUT_METRICS.search(text)
        return f"{stand_in}-metrics" if is_about_metrics else stand_in

    def _in_query(self, match: re.Match[str], urn: str) -> str:
        """Returns what stands for a string of a rule's expression, and nothing for a comment."""
        quote, text = match[1], match[2]
        return quote + self._unless_public(text, urn) + quote if quote else ""

    def _unless_public(self, part: str, urn: str) -> str:
        """Returns the stand-in for a part of a value, or that part if it is public."""
        return part if self._is_public(part) else as_text(self._stand_in(part, urn, "part"))

    def _is_public(self, text: str) -> bool:
        return bool(_HARMLESS.fullmatch(text)) or text in self.open_values or self.is_in_code(text)

    def _stand_in(self, value: Any, urn: str, name: str = "secret") -> Any:
        """Returns a value's stand-in, or the value if it is a switch, a port number or the like."""
        return self.masks.mask({name: value}, urn, ())[name]
