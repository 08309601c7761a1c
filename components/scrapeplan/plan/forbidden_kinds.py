"""Kinds that only some requests need. A stack without those runs with no right to them."""

from collections.abc import Collection, Iterator, Sequence

from scrapeplan.errors import RemoteError
from scrapeplan.intents import specs
from scrapeplan.inventory import kinds, ownership, service_entries
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.drafts import Draft
from scrapeplan.settings import Settings

_Need = tuple[str, Ref]


def refuse(
    wanted: Sequence[Draft],
    ours: Sequence[Resource],
    state: Collection[Ref],
    sources: Inventory,
    cluster: Inventory,
    settings: Settings,
) -> None:
    """Raises RemoteError where a forbidden list could be taken for an empty one."""
    needs = [
        *(e for e in _written(wanted, ours, state) if e[0] in cluster.forbidden),
        *(e for e in _read(wanted, ours, sources, settings) if e[0] in sources.forbidden),
    ]
    if needs:
        kind, needer = min(needs)
        resource = kinds.KINDS[kind].resource
        role = "scrapeplan-read" if kind == "Probe" else "scrapeplan-external-read"
        raise RemoteError(
            f"The cluster does not let us list {resource}, and {needer} depends on them. "
            f"Grant that right, as the role {role} from `scrapeplan init` does."
        )


def _written(
    wanted: Sequence[Draft], ours: Sequence[Resource], state: Collection[Ref]
) -> Iterator[_Need]:
    """Unseen, an object could be overwritten though it is another's, or deleted though held."""
    yield from ((each.ref.kind, draft.subject) for draft in wanted for each in draft.objects)
    yield from ((ref.kind, ref) for ref in state)
    for each in ours:
        subject = ownership.external_subject(each)
        if subject and each.ref.kind == "Service" and not each.spec.get("selector"):
            yield "Endpoints", subject


def _read(
    wanted: Sequence[Draft], ours: Sequence[Resource], sources: Inventory, settings: Settings
) -> Iterator[_Need]:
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
    for each in sources.of_kind("Monitor"):
        spec, namespace = specs.parse(each), each.ref.namespace
        chosen = {"ServiceEntry": spec.service_entries, "WorkloadEntry": spec.workload_entries}
        for kind, choices in chosen.items() if settings.manages(namespace) else ():
            if not all(sources.get(Ref(kind, namespace, e.name or "")) for e in choices):
                yield kind, each.ref
