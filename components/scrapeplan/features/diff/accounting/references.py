"""Follows references from an object to its Secrets and ConfigMaps, and on to what makes those.

Names are compared by their digests, since most referring objects are known only by an outline.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from scrapeplan.features.diff.accounting.changes import DATA_KINDS, OutlineKey, Outlines
from scrapeplan.inventory.outlines import digest
from scrapeplan.inventory.resources import Resource, as_mapping

# The kinds of cert-manager, External Secrets, Sealed Secrets, Vault, 1Password and their like.
_MAKER_KINDS = re.compile(r".+Secret|SecretProviderClass|Certificate|Bundle|OnePasswordItem")
# The fields in which a maker names its output. With none of them, the output has the maker's name.
_OUTPUT_FIELDS = ("secretName", "externalSecretName", "target", "destination", "managedSecret")
_SUPPLIER_KINDS = re.compile(r".*(Issuer|SecretStore|VaultAuth|VaultConnection)")
_SUPPLIER_FIELD = re.compile(r"(issuer|[sS]tore|vaultAuth|vaultConnection)Ref$")
_DATA_FIELD = re.compile(r"(?i)(secret|configmap)(s|name|ref|keyref)?$")


class Reference(NamedTuple):
    # "Secret", "ConfigMap", or "supplier" for an issuer or a secret store.
    kind: str
    namespace: str
    name_digest: str
    # None if every key is used.
    key_digest: str | None = None
    is_optional: bool = False


def in_fields(value: Any, namespace: str, field: str = "") -> Iterator[Reference]:
    """Yields the references in a part of an object. `field` is the key that holds that part."""
    kind = "ConfigMap" if "configmap" in field.lower() else "Secret"
    if field == "imagePullSecrets":
        return
    if isinstance(value, list):
        for item in value:
            yield from in_fields(item, namespace, field)
    elif isinstance(value, dict):
        name, key = value.get("name") or value.get("secretName"), value.get("key")
        if name and _SUPPLIER_FIELD.search(field):
            yield Reference("supplier", namespace, digest(name))
        elif name and (key or _DATA_FIELD.search(field)):
            is_optional = value.get("optional") is True
            yield Reference(
                kind, namespace, digest(name), digest(key) if key else None, is_optional
            )
        else:
            for inner_field, inner in value.items():
                yield from in_fields(inner, namespace, str(inner_field))
    elif value and _SUPPLIER_FIELD.search(field):
        yield Reference("supplier", namespace, digest(value))
    elif value and _DATA_FIELD.search(field):
        yield Reference(kind, namespace, digest(value))


class Providers:
    """Finds the objects of one side that a reference leads to."""

    def __init__(self, outlines: Outlines) -> None:
        self._outlines = outlines
        self._by_name: dict[str, list[OutlineKey]] = {}
        for key in outlines.entries:
            for name_digest in self._provided_names(key):
                self._by_name.setdefault(name_digest, []).append(key)

    def of(self, reference: Reference) -> list[OutlineKey]:
        """Returns the Secret or ConfigMap that is meant and whatever makes it, or the supplier."""
        return [
            key
            for key in self._by_name.get(reference.name_digest, ())
            if key.ref.namespace == reference.namespace or _is_cluster_wide(key.ref.kind)
            if reference.kind in _provided_kinds(key.ref.kind)
        ]

    def behind(self, references: Iterable[Reference]) -> Iterator[tuple[OutlineKey, Reference]]:
        """Yields the providers of these references, and of the references in those providers."""
        pending, seen = list(references), set[Reference]()
        while pending:
            if (reference := pending.pop()) in seen:
                continue
            seen.add(reference)
            for key in self.of(reference):
                yield key, reference
                if key.ref.kind not in DATA_KINDS and (provider := self._outlines.get(key)):
                    spec = as_mapping(provider.body.get("spec"))
                    inputs = {
                        field: value for field, value in spec.items() if field != "secretName"
                    }
                    pending += in_fields(inputs, key.ref.namespace)

    def _provided_names(self, key: OutlineKey) -> list[str]:
        """Returns the digests of the names by which a reference can lead to this object."""
        kind, _, name = key.ref
        if kind in DATA_KINDS or _SUPPLIER_KINDS.fullmatch(kind):
            return [digest(name)]
        if _MAKER_KINDS.fullmatch(kind) and (maker := self._outlines.get(key)):
            return [*_output_names(maker)] or [digest(name)]
        return []


def _output_names(maker: Resource) -> Iterator[str]:
    """Yields the digests of the names of the Secrets or ConfigMaps that an object creates."""
    spec = as_mapping(maker.body.get("spec"))
    lists = (spec.get(field) for field in ("secretObjects", "secretTemplates"))
    items = [item for listed in lists if isinstance(listed, list) for item in listed]
    outputs = [*map(spec.get, _OUTPUT_FIELDS), *items]
    for output in outputs:
        name = (
            output.get("name") or output.get("secretName") if isinstance(output, dict) else output
        )
        if name:
            yield digest(name)


def _provided_kinds(kind: str) -> tuple[str, ...]:
    """Returns the kinds of reference that an object of this kind can satisfy."""
    if _SUPPLIER_KINDS.fullmatch(kind):
        return ("supplier",)
    return DATA_KINDS if kind == "Bundle" else ("ConfigMap" if kind == "ConfigMap" else "Secret",)


def _is_cluster_wide(kind: str) -> bool:
    return kind.startswith("Cluster") or kind == "Bundle"
