"""Takes what is accounted for away from everything that changed. What is left is unknown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from scrapeplan.features.diff.accounting import (
    changes,
    permissions,
    policy_gaps,
    prediction_gaps,
    programs,
    table,
)
from scrapeplan.features.diff.accounting.changes import ChangedObject
from scrapeplan.features.diff.accounting.conditions import FieldEdit
from scrapeplan.features.diff.accounting.scrape_path import (
    Role,
    ScrapePath,
    monitoring_containers,
    role_of_kind,
)
from scrapeplan.features.diff.accounting.table import Row
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import FieldPath, Ref
from scrapeplan.targets.changes import TargetChange


class Remainder(NamedTuple):
    unknown: list[Unknown]
    unjudged_programs: tuple[Ref, ...]


class Account(NamedTuple):
    """What the table says of one changed field or, with an empty path, of a whole object."""

    path: FieldPath
    row: Row | None
    # Why it is unknown. None if the row accounts for it.
    doubt: str | None


def of(before: Side, after: Side, effects: Sequence[TargetChange]) -> Remainder:
    """Returns what was not judged. `effects` are the changes to targets that are certain."""
    scrapes = ScrapePath(before, after)
    changed = changed_objects(scrapes, effects)
    settings = programs.judge(changed, scrapes)
    unknown = [
        *prediction_gaps.between(before, after, effects),
        *policy_gaps.between(before, after, changed, effects),
        *(record for change in changed for record in _unaccounted(change, scrapes)),
        *_shadowed_edits(scrapes),
        *settings.unknown,
        *permissions.lost(changed, scrapes),
    ]
    located = [
        record._replace(namespaces=_affected_namespaces(record.object, scrapes))
        for record in unknown
    ]
    return Remainder(located, tuple(settings.unjudged))


def changed_objects(scrapes: ScrapePath, effects: Sequence[TargetChange]) -> list[ChangedObject]:
    """Returns every object that differs between the sides, modelled or only outlined."""
    sides = scrapes.before.side, scrapes.after.side
    outlined = changes.of_outlines(scrapes.before.outlines, scrapes.after.outlines, sides)
    return [*changes.of_objects(*sides, effects), *outlined]


def accounts(change: ChangedObject, role: Role, scrapes: ScrapePath) -> Iterator[Account]:
    """Looks each changed field of an object up in the table."""
    section = table.TABLE[role]

    def account(edit: FieldEdit, row: Row | None) -> Account:
        if row is None:
            return Account(edit.path, None, section.otherwise)
        return Account(edit.path, row, row.unless(edit) if row.unless else None)

    if change.before is None or change.after is None:
        row = section.added if change.before is None else section.deleted
        yield account(FieldEdit(change, (), change.before, change.after, scrapes), row)
    for outermost in change.fields:
        for field, row in table.rows_of(role, outermost):
            yield account(FieldEdit(change, *field, scrapes), row)


def first_per_object(unknown: Iterable[Unknown]) -> tuple[Unknown, ...]:
    """Keeps the first Unknown of each object, with the namespaces of all its Unknowns."""
    first: dict[object, Unknown] = {}
    for record in unknown:
        kept = first.setdefault(record.object or record, record)
        if kept.namespaces is not None:
            joined = None if record.namespaces is None else kept.namespaces | record.namespaces
            first[record.object or record] = kept._replace(namespaces=joined)
    return tuple(first.values())


def _unaccounted(change: ChangedObject, scrapes: ScrapePath) -> list[Unknown]:
    """Returns one Unknown if the table does not account for all of an object's changed fields."""
    role = scrapes.role(change)
    if role is Role.OFF_PATH:
        return []
    doubted = [account for account in accounts(change, role, scrapes) if account.doubt]
    if not doubted:
        return []
    first, *others = doubted
    return [change.unknown(str(first.doubt), first.path, len(others))]


def _shadowed_edits(scrapes: ScrapePath) -> Iterator[Unknown]:
    """Yields the edits to a definition that the prediction never saw, since another replaced it."""
    reason = "it is defined again, as by a patch that was not applied"
    prediction = scrapes.after.side.analysis.prediction
    pools = [
        *(pool for outcome in prediction.outcomes for pool in outcome.pools),
        *(job.pool for job in prediction.plain),
    ]
    for change in changes.of_shadowed(scrapes.before.side, scrapes.after.side):
        if change.ref.kind == "Ingress" and not any(pool.reads_ingresses for pool in pools):
            continue
        accounted = accounts(change, role_of_kind(change.ref.kind), scrapes)
        unseen = [
            account.path
            for account in accounted
            if account.doubt or (account.row and account.row.is_shown)
        ]
        yield from (change.unknown(reason, path) for path in unseen[:1])
        yield from programs.judge([change], scrapes).unknown


def _affected_namespaces(ref: Ref | None, scrapes: ScrapePath) -> frozenset[str] | None:
    """Returns the namespaces of an object's targets, monitors and readers, or None for any.

    Only a workload, a Service or a monitor whose targets are all listed has a known reach.
    """
    if ref is None or ref.kind not in (*kinds.WORKLOADS, *kinds.ALL_MONITORS, "Service"):
        return None
    sides = (scrapes.before, scrapes.after)
    targets = [target for side in sides for target in side.targets.get(ref, ())]
    versions = list(filter(None, (side.side.inventory.get(ref) for side in sides)))
    is_shared = (
        any(map(monitoring_containers, versions)) or ref in scrapes.before.receiving_services
    )
    is_partly_predicted = any(
        outcome.monitor.ref == ref for side in sides for outcome in side.partly_predicted
    )
    if (
        is_shared
        or is_partly_predicted
        or not targets
        or any(target.is_unlisted or target.probed for target in targets)
    ):
        return None
    namespaces = {
        involved.namespace
        for target in targets
        for involved in (ref, target.object, target.monitor)
    }
    jobs = {target.labels.get("job", "") for target in targets}
    for matcher, rule_namespaces in scrapes.after.rule_namespaces.items():
        if matcher is None or any(map(matcher.accepts, jobs)):
            namespaces |= rule_namespaces
    return frozenset(namespaces)
