"""Plans that the API server will accept: it is asked about each write before Pulumi is."""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.errors import InputError, RemoteError, UnsafeRunError
from scrapeplan.inventory import kinds, ownership, schemas
from scrapeplan.inventory.resources import Json, Ref, dig
from scrapeplan.pipeline import planning, refusals
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.pipeline.refusals import Quota, Refusals
from scrapeplan.plan import changes
from scrapeplan.plan.records import Plan, PlannedChange, StackState
from scrapeplan.sources import progress, reading
from scrapeplan.sources.revisions import Revision, Revisions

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
_COUNT = re.compile(r"([0-9]+)(?:([kMGTPE])|([KMGTPE])i|e([0-9]+))?")


class Admission:
    """Asks each question once, so it is made anew for each run. It connects only if it must."""

    def __init__(self, connect: Callable[[], "Api"] = reading.connect) -> None:
        self._connect = connect
        self._reasons: dict[str, str | None] = {}
        self._rights: dict[tuple[str, str, str], bool] = {}
        self._quotas: dict[str, list[Quota] | None] = {}
        self._schemas: dict[str, Json] = {}

    def make_plan(self, inputs: Inputs, state: StackState | None = None) -> Plan:
        """Returns the plan, with every subject held that the cluster would refuse a write for."""
        return self.ask(inputs, state)[1]

    def ask(self, inputs: Inputs, state: StackState | None = None) -> tuple[Inputs, Plan]:
        """Returns the inputs with the cluster's answers, and their plan."""
        plan = planning.make_plan(inputs, state)
        if inputs.cluster is None or inputs.settings.owner is None:
            return inputs, plan
        known, notes = Refusals(), set[NotChecked]()
        # Holding one subject can change what is written for another that shares its monitor.
        while asked := _to_ask_about(plan):
            with progress.step("Asking the API server about the changes"):
                reasons = self._refused(asked, notes)
                quotas = self._limits(asked, notes)
            found = Refusals(reasons | dict(known.reasons), quotas | known.quotas)
            if found == known:
                break
            plan, known = planning.make_plan(replace(inputs, refusals=found), state), found
        return replace(inputs, refusals=replace(known, not_checked=tuple(sorted(notes)))), plan

    @cached_property
    def _api(self) -> "Api":
        return self._connect()

    def _refused(self, asked: Sequence[PlannedChange], notes: set[NotChecked]) -> dict[Ref, str]:
        tried, reasons = [], dict[Ref, str | None]()
        for write in asked:
            verbs = ("patch",) if write.is_patch else _VERBS[write.verb]
            if all(self._may(verb, write.ref) for verb in verbs):
                tried.append(write)
            elif self._is_an_older_role(verbs, write.ref):
                plural = kinds.KINDS[write.ref.kind].plural
                reasons[write.ref] = f"the credentials may not {write.verb} {plural}"
            else:
                notes.add(NO_DRY_RUN)
                reasons[write.ref] = self._against_schema(write)
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            reasons |= zip((e.ref for e in tried), pool.map(self._dry_run, tried), strict=True)
        return {ref: reason for ref, reason in reasons.items() if reason}

    def _is_an_older_role(self, verbs: Sequence[str], ref: Ref) -> bool:
        """A role that may write ServiceMonitors is no preview's, so its write would fail."""
        usual = ref._replace(kind="ServiceMonitor")
        return ref.kind in ownership.MANAGED_KINDS and all(self._may(e, usual) for e in verbs)

    def _may(self, verb: str, ref: Ref) -> bool:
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
        body = _applied(write)
        if (key := json.dumps([write.ref, body])) not in self._reasons:
            status, message = self._api.dry_run(write.ref, body, manager)
            is_refusal = status in _REFUSING_STATUSES or bool(_REFUSING.search(message))
            is_refusal = is_refusal and "does not support dry run" not in message
            self._reasons[key] = " ".join(message.split()).rstrip(".") if is_refusal else None
        return self._reasons[key]

    def _against_schema(self, write: PlannedChange) -> str | None:
        """Anyone may read the schema, so this stands in for a dry run that is not allowed."""
        kind = write.ref.kind
        if write.after is None or kind not in kinds.MONITORS:
            return None
        version = kinds.KINDS[kind].api_version
        if version not in self._schemas:
            self._schemas[version] = {}
            with suppress(RemoteError):
                self._schemas[version] = self._api.schemas(version)
        schema = dig(self._schemas[version], kind, "properties", "spec")
        return "; ".join(schemas.violations(write.after["spec"], schema, ("spec",))) or None

    def _limits(self, asked: Sequence[PlannedChange], notes: set[NotChecked]) -> frozenset[Quota]:
        """A dry run sees one object, so only the quota itself tells whether they all fit."""
        namespaces = {e.ref.namespace for e in asked if e.verb == "create" and not e.is_patch}
        new = sorted(namespaces - self._quotas.keys())
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            self._quotas |= zip(new, pool.map(self._quotas_in, new), strict=True)
        if any(self._quotas[each] is None for each in namespaces):
            notes.add(NO_QUOTAS)
        return frozenset(quota for each in namespaces for quota in self._quotas[each] or ())

    def _quotas_in(self, namespace: str) -> list[Quota] | None:
        if (found := self._api.quotas(namespace)) is None:
            return None
        ours = {name for kind in ownership.WRITTEN_KINDS for name in refusals.quota_resources(kind)}
        return [
            Quota(namespace, quota["metadata"]["name"], resource, hard, used)
            for quota in found
            for resource in ours
            if (hard := _count(dig(quota, "status", "hard").get(resource))) is not None
            and (used := _count(dig(quota, "status", "used").get(resource))) is not None
        ]


def with_answers(read: Revisions, state: StackState | None = None) -> Revisions:
    """Returns both sides with the cluster's answers, so that an old refusal is no change."""
    admission = Admission()

    def answered(side: Revision, state: StackState | None) -> Revision:
        if side.has_plan and side.inputs.cluster and side.inputs.settings.owner:
            # The comparison meets the same error, and knows what it means on each side.
            with suppress(InputError, UnsafeRunError):
                return replace(side, inputs=admission.ask(side.inputs, state)[0])
        return side

    head = answered(read.head, state)
    return replace(read, head=head, base=read.base and answered(read.base, state))


def _to_ask_about(plan: Plan) -> list[PlannedChange]:
    """Returns Pulumi's writes, less those for which a dry run could object and Pulumi succeed."""
    return [change for change in plan.changes if change.is_pulumi_step and not _is_forced(change)]


def _is_forced(change: PlannedChange) -> bool:
    """Returns whether the provider does more than apply the object, so a dry run proves nothing.

    It replaces a Service whose address changes, and it takes kubectl's fields over before it
    repairs a hand edit.
    """
    live = change.live
    if live is None or change.planned is None or change.is_patch:
        return False
    is_replaced = live.spec.get("clusterIP") != change.planned.spec.get("clusterIP")
    # kubectl's fields in a managed monitor are no sign of a hand edit: it may have made it.
    is_repair = changes.is_repair_due(live, change.repair) and not ownership.is_hand_written(live)
    return is_replaced or is_repair


def _applied(write: PlannedChange) -> Json | None:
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


def _count(quantity: object) -> int | None:
    if not (match := _COUNT.fullmatch(str(quantity))):
        return None
    digits, decimal, binary, exponent = match.groups()
    power = "KMGTPE".index(unit.upper()) + 1 if (unit := decimal or binary) else 0
    return int(int(digits) * (1024 if binary else 1000) ** power * 10 ** int(exponent or 0))
