"""Gives each subject one intent, choosing between its specs and annotations by precedence."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotated, bounds, specs
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.records import Convention, Intent, ParsedAnnotations, RequestPlace, Subject
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource

DUPLICATE = Check("input/duplicate", "warning")
OVERRIDDEN = Check("intent/overridden", "info")


class _AnnotationRequest(NamedTuple):
    member: Resource
    convention: Convention
    parsed: ParsedAnnotations


def read(
    inventory: Inventory, conventions: Collection[str], only: Callable[[Ref], bool] = bool
) -> tuple[list[Intent], list[Finding]]:
    """Returns the intents of the subjects that `only` picks, and findings that belong to none."""
    enabled = [convention for convention in CONVENTIONS if convention.name in conventions]
    subjects = subjects_in(inventory)
    findings, by_spec = [], defaultdict[Ref, list[Intent]](list)
    for result in specs.read(inventory, subjects):
        if isinstance(result, Finding):
            findings.append(result)
        elif isinstance(result, Intent):
            by_spec[result.subject.ref].append(result)
    intents: dict[Ref, Intent] = {}
    for subject in subjects:
        if only(subject.ref) and (
            intent := _winning_intent(subject, by_spec[subject.ref], enabled)
        ):
            intents[subject.ref] = _within_size_limits(intent)
    for earlier in inventory.shadowed:
        if (ref := earlier.ref).kind == "Ingress":
            continue  # An Ingress asks for no scrape. Jobs that discover it report the gap.
        # Which definition wins must not decide whether, or how, a subject is scraped.
        if ref in intents or _winning_intent(Subject(ref, (earlier,)), [], enabled):
            intents[ref] = _broken_intent(ref, defined_twice(catalog.AMBIGUOUS, earlier, inventory))
        else:
            findings.append(defined_twice(DUPLICATE, earlier, inventory))
    for subject in subjects:
        may_inherit = subject.ref.kind == "Rollout" and subject.ref not in intents
        if (
            may_inherit
            and only(subject.ref)
            and (intent := _inherited_by_rollout(subject, intents, inventory))
        ):
            intents[subject.ref] = intent
    return [intents[ref] for ref in sorted(intents)], findings


def _inherited_by_rollout(
    subject: Subject, intents: dict[Ref, Intent], inventory: Inventory
) -> Intent | None:
    """Returns a Rollout's intent, taken from the Deployment that its `workloadRef` names.

    Otherwise a spec that names the Deployment would scrape nothing once it is scaled down.
    """
    rollout = inventory.get(subject.ref)
    source = workloads.template_source(rollout) if rollout else None
    if source is None or (source_intent := intents.get(source)) is None:
        return None
    # An annotation in the pod template reaches the Rollout by itself.
    if source_intent.convention and any(
        scrape.place.path[0] == "spec" for scrape in source_intent.scrapes
    ):
        return None
    try:
        members = tuple(
            member for member in subject.members if not annotated.is_ignored(subject.ref, member)
        )
    except BrokenAnnotationError as error:
        return _broken_intent(subject.ref, *error.findings)
    inherited = replace(source_intent, subject=Subject(subject.ref, members), is_inherited=True)
    return replace(inherited, findings=()) if members else None


def _winning_intent(
    subject: Subject, by_spec: list[Intent], enabled: Sequence[Convention]
) -> Intent | None:
    """Returns the subject's intent: from its specs if it has any, or else from its annotations."""
    ref = subject.ref
    if not by_spec and not any(map(annotated.has_annotations, subject.members)):
        return None
    try:
        members = tuple(
            member for member in subject.members if not annotated.is_ignored(ref, member)
        )
    except BrokenAnnotationError as error:
        return _broken_intent(ref, *error.findings)
    if not members:
        return None
    requests = [
        _AnnotationRequest(member, convention, parsed)
        for member in members
        for convention, parsed in annotated.read_member(ref, member, enabled)
    ]
    explicit = [request for request in requests if not request.convention.is_implied]
    if by_spec:
        return _from_specs(Subject(ref, members), by_spec, explicit)
    if not requests:
        return None
    return _from_annotations(ref, explicit or requests, enabled)


def _from_specs(
    subject: Subject, by_spec: list[Intent], losers: list[_AnnotationRequest]
) -> Intent | None:
    """Returns the specs' merged intent, with a finding for each annotation that they override."""
    ref, spec_place = subject.ref, by_spec[0].scrapes[0].place
    ignored = [
        overridden(ref, loser.convention.name, loser.parsed.place, spec_place) for loser in losers
    ]
    selected = {member.ref for intent in by_spec for member in intent.subject.members}
    members = tuple(member for member in subject.members if member.ref in selected)
    if not members:
        return None
    merged = _merged(Subject(ref, members), by_spec)
    return replace(merged, findings=(*merged.findings, *ignored))


def _from_annotations(
    ref: Ref, requests: list[_AnnotationRequest], enabled: Sequence[Convention]
) -> Intent:
    """Returns the intent of the first enabled convention, with findings on requests that differ."""
    winner = min(requests, key=lambda request: enabled.index(request.convention))
    agreeing, findings = [], list(winner.parsed.findings)
    for member, convention, parsed in requests:
        if convention is winner.convention and parsed.scrapes == winner.parsed.scrapes:
            agreeing.append(member)
        elif member is winner.member:
            findings.append(overridden(ref, convention.name, parsed.place, winner.parsed.place))
        elif member not in agreeing:
            findings.append(_conflicting_member(ref, member, parsed.place, winner.member))
    subject = Subject(ref, tuple(agreeing))
    return Intent(subject, winner.parsed.scrapes, winner.convention.name, findings=tuple(findings))


def _merged(subject: Subject, intents: list[Intent]) -> Intent:
    """Returns one intent from several specs. Endpoints add up, and other fields must agree."""
    agreed: dict[str, tuple[object, RequestPlace]] = {}
    for intent in intents:
        place = RequestPlace(intent.scrapes[0].place.resource, ("spec",))
        for field, value in (intent.fields | {"attach": intent.attach}).items():
            if value is None:
                continue
            first, where = agreed.setdefault(field, (value, place.inside(field)))
            if value != first:
                message = f"two specs give different values for {field}; the other is at {where}"
                fix = "Make them agree, or set it in one spec only."
                finding = catalog.CONFLICT.finding(subject.ref, message, fix, place.locate(field))
                return _broken_intent(subject.ref, finding)
    return Intent(
        subject,
        tuple(scrape for intent in intents for scrape in intent.scrapes),
        fields={field: value for intent in intents for field, value in intent.fields.items()},
        attach=next((intent.attach for intent in intents if intent.attach), None),
        addresses=intents[0].addresses,
    )


def _within_size_limits(intent: Intent) -> Intent:
    """Returns the intent or, if it asks for too much, a broken intent that says so."""
    if reason := bounds.excess(
        [scrape.fields | {"port": scrape.port} for scrape in intent.scrapes]
    ):
        ref = intent.subject.ref
        return _broken_intent(ref, bounds.too_large(ref, reason, intent.scrapes[0].place.locate()))
    return intent


def _broken_intent(subject: Ref, *findings: Finding) -> Intent:
    """Returns an intent with findings and no scrapes, which makes the plan hold the subject."""
    return Intent(Subject(subject, ()), (), findings=findings)


def overridden(subject: Ref, convention: str, loser: RequestPlace, winner: RequestPlace) -> Finding:
    """Returns the finding that an annotation is ignored because another request has precedence."""
    message = f"the {convention} annotation is ignored: the request at {winner} comes first"
    return OVERRIDDEN.finding(subject, message, "Remove one of the two.", loser.locate())


def _conflicting_member(
    subject: Ref, member: Resource, place: RequestPlace, winner: Resource
) -> Finding:
    """Returns the finding that a workload is not scraped because its sibling's annotations won."""
    message = f"{member.ref} is not scraped: it shares a monitor with {winner.ref}, which differs"
    fix = "Annotate their Services instead, or give both the same annotations."
    return catalog.CONFLICT.finding(subject, message, fix, place.locate())


def defined_twice(check: Check, earlier: Resource, inventory: Inventory) -> Finding:
    """Returns the finding that one source has two different definitions of an object."""
    message = f"defined twice in one source, differently; the other is at {earlier.locate()}"
    fix = "Remove one. For Kustomize patches, pass the output of `kustomize build`."
    return check.finding(earlier.ref, message, fix, inventory.objects[earlier.ref].locate())
