"""Takes what is accounted for away from everything that changed. What is left is unknown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from scrapeplan.features.diff.accounting import (
    changes,
    permissions,
    prediction_gaps,
    programs,
    table,
)
from scrapeplan.features.diff.accounting.changes import Change
from scrapeplan.features.diff.accounting.conditions import Edit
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
        *prediction_gaps.between(before, after, changed, effects),
        *(record for change in changed for record in _unaccounted(change, scrapes)),
        *_shadowed(scrapes),
        *settings.unknown,
        *permissions.lost(changed, scrapes),
    ]
    located = [u._replace(namespaces=_affected_namespaces(u.object, scrapes)) for u in unknown]
    return Remainder(located, tuple(settings.unjudged))


def changed_objects(scrapes: ScrapePath, effects: Sequence[TargetChange]) -> list[Change]:
    sides = scrapes.before.side, scrapes.after.side
    outlined = changes.of_outlines(scrapes.before.outlines, scrapes.after.outlines, sides)
    return [*changes.of_objects(*sides, effects), *outlined]


def accounts(change: Change, role: Role, scrapes: ScrapePath) -> Iterator[Account]:
    """Looks each changed field of an object up in the table."""
    section = table.TABLE[role]

    def account(edit: Edit, row: Row | None) -> Account:
        if row is None:
            return Account(edit.path, None, section.otherwise)
        return Account(edit.path, row, row.unless(edit) if row.unless else None)

    if change.before is None or change.after is None:
        row = section.added if change.before is None else section.deleted
        yield account(Edit(change, (), change.before, change.after, scrapes), row)
    for outermost in change.fields:
        for field, row in table.rows_of(role, outermost):
            yield account(Edit(change, *field, scrapes), row)


def once_each(unknown: Iterable[Unknown]) -> tuple[Unknown, ...]:
    """Returns the first record of each object, bearing on the namespaces of all its records."""
    first: dict[object, Unknown] = {}
    for record in unknown:
        kept = first.setdefault(record.object or record, record)
        if kept.namespaces is not None:
            joined = None if record.namespaces is None else kept.namespaces | record.namespaces
            first[record.object or record] = kept._replace(namespaces=joined)
    return tuple(first.values())


def _unaccounted(change: Change, scrapes: ScrapePath) -> list[Unknown]:
    role = scrapes.role(change)
    if role is Role.OFF_PATH:
        return []
    doubted = [account for account in accounts(change, role, scrapes) if account.doubt]
    return [change.unknown(str(a.doubt), a.path, len(doubted) - 1) for a in doubted[:1]]


def _shadowed(scrapes: ScrapePath) -> Iterator[Unknown]:
    """Yields the edits to a definition that the prediction never saw, since another replaced it."""
    reason = "it is defined again, as by a patch that was not applied"
    prediction = scrapes.after.side.analysis.prediction
    pools = [
        *(p for o in prediction.outcomes for p in o.pools),
        *(j.pool for j in prediction.plain),
    ]
    for change in changes.of_shadowed(scrapes.before.side, scrapes.after.side):
        if change.ref.kind == "Ingress" and not any(pool.reads_ingresses for pool in pools):
            continue
        accounted = accounts(change, role_of_kind(change.ref.kind), scrapes)
        unseen = [a.path for a in accounted if a.doubt or (a.row and a.row.is_shown)]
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
    is_open = any(o.monitor.ref == ref for side in sides for o in side.partly_predicted)
    if is_shared or is_open or not targets or any(t.is_unlisted or t.probed for t in targets):
        return None
    namespaces = {r.namespace for t in targets for r in (ref, t.object, t.monitor)}
    jobs = {target.labels.get("job", "") for target in targets}
    for matcher, homes in scrapes.after.rule_namespaces.items():
        if matcher is None or any(map(matcher.accepts, jobs)):
            namespaces |= homes
    return frozenset(namespaces)
