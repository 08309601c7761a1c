"""Asks the API server whether it would accept writes: access reviews, dry runs and quotas."""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.errors import RemoteError
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.kubernetes import crd_schemas
from scrapeplan.inventory.resources import Json, Ref, dig
from scrapeplan.pipeline import refusals
from scrapeplan.pipeline.refusals import Quota
from scrapeplan.plan.records import PlannedChange

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api

NO_DRY_RUN = NotChecked("admission policies", "the credentials may not make these writes")
NO_QUOTAS = NotChecked("quotas", "the credentials may not list ResourceQuotas")

_PARALLEL_REQUESTS = 4
_VERBS = {"create": ("patch", "create"), "update": ("patch",), "delete": ("delete",)}
# The object itself is at fault, or admission will not let it pass. A policy chooses its status.
_REFUSING_STATUSES = (400, 413, 422)
_REFUSING = re.compile(
    "denied (the )?request|exceeded quota|failed calling webhook|failed to create typed patch"
)
# A Kubernetes quantity, in the canonical form in which the server gives a whole number.
_QUANTITY = re.compile(r"([0-9]+)(?:([kMGTPE])|([KMGTPE])i|e([0-9]+))?")


class DryRunner:
    """Asks the API server about planned writes. It connects on first use, and caches answers."""

    def __init__(self, connect: Callable[[], "Api"]) -> None:
        self._connect = connect
        self._reasons: dict[str, str | None] = {}
        self._rights: dict[tuple[str, str, str], bool] = {}
        self._quotas: dict[str, list[Quota] | None] = {}
        self._schemas: dict[str, Json] = {}

    @cached_property
    def _api(self) -> "Api":
        return self._connect()

    def refusal_reasons(
        self, writes: Sequence[PlannedChange], skipped: set[NotChecked]
    ) -> dict[Ref, str]:
        """Returns why the server would refuse each write that it would refuse.

        Adds a note to `skipped` if the credentials may not dry-run a write.
        """
        tried, reasons = [], dict[Ref, str | None]()
        for write in writes:
            verbs = ("patch",) if write.is_patch else _VERBS[write.verb]
            if all(self._may(verb, write.ref) for verb in verbs):
                tried.append(write)
            elif self._role_lacks_only_this_kind(verbs, write.ref):
                plural = kinds.KINDS[write.ref.kind].plural
                reasons[write.ref] = f"the credentials may not {write.verb} {plural}"
            else:
                skipped.add(NO_DRY_RUN)
                reasons[write.ref] = self._schema_violations(write)
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            refs = [write.ref for write in tried]
            reasons |= zip(refs, pool.map(self._dry_run, tried), strict=True)
        return {ref: reason for ref, reason in reasons.items() if reason}

    def _role_lacks_only_this_kind(self, verbs: Sequence[str], ref: Ref) -> bool:
        """Returns whether the credentials may write ServiceMonitors, given that `ref` is denied.

        Such a role is not a read-only role for previews, so the real write would fail.
        """
        service_monitor = ref._replace(kind="ServiceMonitor")
        return ref.kind in ownership.MANAGED_KINDS and all(
            self._may(verb, service_monitor) for verb in verbs
        )

    def _may(self, verb: str, ref: Ref) -> bool:
        """Returns whether RBAC allows the verb on the object, cluster-wide or in its namespace."""
        for namespace in ("", ref.namespace):
            if (key := (verb, ref.kind, namespace)) not in self._rights:
                self._rights[key] = False
                with suppress(RemoteError):
                    self._rights[key] = self._api.may(*key)
            if self._rights[key]:
                return True
        return False

    def _dry_run(self, write: PlannedChange) -> str | None:
        """Returns the server's objection. Any other failure is left for the real write to meet."""
        manager = ownership.PATCH_FIELD_MANAGER if write.is_patch else ownership.FIELD_MANAGER
        body = _apply_body(write)
        if (key := json.dumps([write.ref, body])) not in self._reasons:
            status, message = self._api.dry_run(write.ref, body, manager)
            is_refusal = status in _REFUSING_STATUSES or bool(_REFUSING.search(message))
            is_refusal = is_refusal and "does not support dry run" not in message
            self._reasons[key] = " ".join(message.split()).rstrip(".") if is_refusal else None
        return self._reasons[key]

    def _schema_violations(self, write: PlannedChange) -> str | None:
        """Checks a monitor against its CRD's schema, which needs no right to dry-run."""
        kind = write.ref.kind
        if write.after is None or kind not in kinds.MONITORS:
            return None
        version = kinds.KINDS[kind].api_version
        if version not in self._schemas:
            self._schemas[version] = {}
            with suppress(RemoteError):
                self._schemas[version] = self._api.schemas(version)
        schema = dig(self._schemas[version], kind, "properties", "spec")
        return "; ".join(crd_schemas.violations(write.after["spec"], schema, ("spec",))) or None

    def quotas_for(
        self, writes: Sequence[PlannedChange], skipped: set[NotChecked]
    ) -> frozenset[Quota]:
        """Returns the ResourceQuotas of the namespaces in which the writes create objects.

        A dry run sees one object, so only the quota tells whether they all fit. Adds a note to
        `skipped` if quotas may not be listed.
        """
        namespaces = {
            write.ref.namespace for write in writes if write.verb == "create" and not write.is_patch
        }
        new = sorted(namespaces - self._quotas.keys())
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            self._quotas |= zip(new, pool.map(self._quotas_in, new), strict=True)
        if any(self._quotas[namespace] is None for namespace in namespaces):
            skipped.add(NO_QUOTAS)
        return frozenset(
            quota for namespace in namespaces for quota in self._quotas[namespace] or ()
        )

    def _quotas_in(self, namespace: str) -> list[Quota] | None:
        """Returns a namespace's quotas on the kinds that we write, or None if forbidden."""
        if (quotas := self._api.quotas(namespace)) is None:
            return None
        ours = {name for kind in ownership.WRITTEN_KINDS for name in refusals.quota_resources(kind)}
        return [
            Quota(namespace, quota["metadata"]["name"], resource, hard, used)
            for quota in quotas
            for resource in ours
            if (hard := _parse_quantity(dig(quota, "status", "hard").get(resource))) is not None
            and (used := _parse_quantity(dig(quota, "status", "used").get(resource))) is not None
        ]


def _apply_body(write: PlannedChange) -> Json | None:
    """Returns what the provider would apply, or None if it would delete the object."""
    if write.after is None and not write.is_patch:
        return None
    kind, namespace, name = write.ref
    metadata = {"name": name, "namespace": namespace}
    if write.after is not None:
        steering = ownership.PATCH_ANNOTATIONS if write.is_patch else ownership.OBJECT_ANNOTATIONS
        annotations = dig(write.after, "metadata", "annotations") | steering
        metadata |= write.after["metadata"] | {"annotations": annotations}
    identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind}
    return (write.after or {}) | identity | {"metadata": metadata}


def _parse_quantity(quantity: object) -> int | None:
    """Returns the whole number that a Kubernetes quantity such as `2k` stands for, or None."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return None
    digits, decimal, binary, exponent = match.groups()
    unit = decimal or binary
    power = "KMGTPE".index(unit.upper()) + 1 if unit else 0
    return int(int(digits) * (1024 if binary else 1000) ** power * 10 ** int(exponent or 0))
