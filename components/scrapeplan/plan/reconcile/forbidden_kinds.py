"""Stops a run that depends on a kind which it may not list.

Only some requests need these kinds, so a stack without such requests runs with no right to them.
"""

from collections.abc import Collection, Iterator, Sequence

from scrapeplan.errors import RemoteError
from scrapeplan.intents import specs
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.settings import Settings

# A kind, and the subject or object that depends on listing it.
_Need = tuple[str, Ref]


def require_listable(
    wanted: Sequence[Draft],
    ours: Sequence[Resource],
    state: Collection[Ref],
    sources: Inventory,
    cluster: Inventory,
    settings: Settings,
) -> None:
    """Raises RemoteError if the plan depends on a kind that the cluster does not let us list.

    A forbidden list would otherwise be taken for an empty one.
    """
    written = _kinds_written(wanted, ours, state)
    read = _kinds_read(wanted, ours, sources, settings)
    needs = [
        *((kind, ref) for kind, ref in written if kind in cluster.forbidden),
        *((kind, ref) for kind, ref in read if kind in sources.forbidden),
    ]
    if needs:
        kind, needer = min(needs)
        resource = kinds.KINDS[kind].resource
        role = "scrapeplan-read" if kind == "Probe" else "scrapeplan-external-read"
        raise RemoteError(
            f"The cluster does not let us list {resource}, and {needer} depends on them. "
            f"Grant that right, as the role {role} from `scrapeplan init` does."
        )


def _kinds_written(
    wanted: Sequence[Draft], ours: Sequence[Resource], state: Collection[Ref]
) -> Iterator[_Need]:
    """Yields the kinds that the stack writes.

    An object that we cannot list could be overwritten though it is another's, or deleted though it
    is held.
    """
    yield from ((planned.ref.kind, draft.subject) for draft in wanted for planned in draft.objects)
    yield from ((ref.kind, ref) for ref in state)
    for live in ours:
        subject = ownership.external_subject(live)
        if subject and live.ref.kind == "Service" and not live.spec.get("selector"):
            yield "Endpoints", subject


def _kinds_read(
    wanted: Sequence[Draft], ours: Sequence[Resource], sources: Inventory, settings: Settings
) -> Iterator[_Need]:
    """Yields the kinds of Istio entries that the stack's requests are read from."""
    if sources.forbidden.isdisjoint(kinds.ENTRIES):
        return
    served = filter(None, map(ownership.external_subject, ours))
    for subject in {*served, *(draft.subject for draft in wanted)}:
        if subject.kind not in kinds.ENTRIES or not settings.manages(subject.namespace):
            continue
        if (entry := sources.get(subject)) is None:
            yield subject.kind, subject
        elif subject.kind == "ServiceEntry" and service_entries.selector_of(entry) is not None:
            yield "WorkloadEntry", subject
    for monitor in sources.of_kind("Monitor"):
        spec, namespace = specs.parse(monitor), monitor.ref.namespace
        chosen = {"ServiceEntry": spec.service_entries, "WorkloadEntry": spec.workload_entries}
        if not settings.manages(namespace):
            continue
        for kind, choices in chosen.items():
            if not all(sources.get(Ref(kind, namespace, choice.name or "")) for choice in choices):
                yield kind, monitor.ref
