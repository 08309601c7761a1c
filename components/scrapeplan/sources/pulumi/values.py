"""Pulumi's secret and unknown values, and what takes their place in a resource's inputs.

The provider marks a whole list as secret if one value in it is. Such a list keeps what a Kubernetes
object is built of, such as names and ports. Every other value in it gets a stand-in.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from scrapeplan.inventory import outlines
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import FieldPath, Json, as_text, dotted
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.deployers.secret_placeholders import Masks, is_credential
from scrapeplan.sources.rendering.records import leaves, value_at

# Pulumi's signatures: the key and value that mark a secret, and a value that is not known yet.
_SIGNATURE, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"
_PULUMI_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"

# The fields of a secret list that keep their values.
_STRUCTURE = re.compile(
    r"(?:.*\.)?(?:name|(?![uU]ser)[a-z][a-zA-Z]*(?:Name|Port|Policy|Mode)|namespace|port|protocol"
    r"|scheme|type|kind|apiVersion|image|mountPath|fieldPath|operator|effect|action|targetLabel"
    r"|sourceLabels\[\d+\]|(?:\w+KeyRef|matchExpressions\[\d+\]|tolerations\[\d+\])\.key"
    r"|(?:basicAuth|authorization|oauth2|tlsConfig)\..*\.key|bearerTokenSecret\.key"
    r"|rules\[\d+\]\.(?:alert|record|expr|labels\.severity)"
    r"|(?:relabelings|metricRelabelings)\[\d+\]\.(?:regex|separator))"
)
# For a field whose own name says nothing, the field beside it that names its value.
_NAMED_BY = {"value": "name", "replacement": "targetLabel"}
# A flag with no value, an address to listen on, a short URL path, or a relabeling's groups.
_HARMLESS = re.compile(
    r"--[a-z][a-z.-]*|(?:0\.0\.0\.0|127\.0\.0\.1|localhost)?:\d{1,5}|(?:/[a-z_]{1,12})+"
    r"|(?:\$\d|\$\{\d\}|[().*+:;])+"
)
_FLAG = re.compile(r"(?s)(--?[a-z][\w.-]*=)(.*)")
_SETTING = re.compile(r"data\..*|.*\.(?:args\[\d+\]|command\[\d+\]|env\[\d+\]\.value)")
# A secret such as "postgres" is also a name or a label by chance, and must stay one there.
_ORDINARY_WORD = re.compile(r"[a-z]{1,12}|.{0,5}")


def _is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get(_SIGNATURE) == _SECRET


def revealed(value: Any, secret_paths: list[FieldPath], path: FieldPath = ()) -> Any:
    """Returns a value with its secrets in the clear, and adds their paths to `secret_paths`."""
    if _is_secret(value):
        secret_paths.append(path)
        plain = json.loads(value["plaintext"]) if "plaintext" in value else UNKNOWN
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
    for path, value in leaves(data):
        if path[-1:] == ("plaintext",):
            secret = json.loads(value)
            for inner, leaf in leaves(secret):
                if not (isinstance(secret, list) and _STRUCTURE.fullmatch(dotted(inner))):
                    yield as_text(leaf)


def secrets_of_config(config: Json) -> list[str]:
    """Returns the secrets in the output of `pulumi config --json --show-secrets`."""
    return [
        as_text(leaf)
        for entry in config.values()
        if entry.get("secret")
        for path, leaf in leaves(entry.get("objectValue", entry.get("value")))
        # One secret marks a whole structured value, so only the key can tell which it is.
        if not path or is_credential(path)
    ]


@dataclass(frozen=True)
class Masker:
    """Puts stand-ins in the place of one program's secrets."""

    masks: Masks
    # Finds the stack's secret configuration in any text. A chart's children lose Pulumi's mark.
    configured: re.Pattern[str] | None
    # What the program has in the open too, and so is no secret.
    open_values: Collection[str]

    @classmethod
    def of(
        cls, masks: Masks, config: Json, inputs: Iterable[tuple[Json, Collection[FieldPath]]]
    ) -> "Masker":
        """Returns the masker for resources with these inputs, each with its secret paths."""
        configured = {
            text for text in secrets_of_config(config) if not _ORDINARY_WORD.fullmatch(text)
        }
        longest_first = "|".join(map(re.escape, sorted(configured, key=len, reverse=True)))
        open_values = {
            value
            for data, secret_paths in inputs
            for path, value in leaves(data)
            if isinstance(value, str) and not any(path[: len(at)] == at for at in secret_paths)
        }
        return cls(masks, re.compile(longest_first) if configured else None, open_values)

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
            if isinstance(value, str) and self.configured:
                value = self.configured.sub(lambda match: self._stand_in(match[0], urn), value)
            if (
                not is_hidden
                or value == UNKNOWN
                or (isinstance(value, str) and value in self.open_values)
            ):
                return value
            if path in secret_paths:
                return self._stand_in(value, urn, name)
            return self._in_secret_list(value, dotted(path), urn, name)

        return visit(inputs, (), False, "") if secret_paths or self.configured else inputs

    def _in_secret_list(self, value: Any, field: str, urn: str, name: str) -> Any:
        """Returns what stands for a value that may be secret, or may only lie beside a secret."""
        text = as_text(value)
        # Rules find their targets by `job`. Any other label's value may be the list's secret.
        is_job = field.endswith("].replacement") and name == "job"
        is_harmless = (is_job or _HARMLESS.fullmatch(text)) and not is_credential((name,))
        if is_harmless or _STRUCTURE.fullmatch(field):
            return value
        if not isinstance(value, str) or not _SETTING.fullmatch(field):
            return self._stand_in(value, urn, name)
        if flag := _FLAG.fullmatch(text):
            return flag[1] + self._in_secret_list(flag[2], field, urn, flag[1].strip("-="))
        # A change to a program's setting counts as unknown only if it speaks of metrics.
        stand_in = self._stand_in(text, urn, name)
        is_about_metrics = stand_in != text and outlines.ABOUT_METRICS.search(text)
        return f"{stand_in}-metrics" if is_about_metrics else stand_in

    def _stand_in(self, value: Any, urn: str, name: str = "secret") -> Any:
        """Returns a value's stand-in, or the value if it is a switch, a port number or the like."""
        return self.masks.mask({name: value}, urn, ())[name]
