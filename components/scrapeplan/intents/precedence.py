"""One intent for each subject, from the first way of asking that applies."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotated, bounds, specs
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.records import Convention, Intent, Place, Subject
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource

DUPLICATE = Check("input/duplicate", "warning")
OVERRIDDEN = Check("intent/overridden", "info")


def read(
    inventory: Inventory, conventions: Collection[str], only: Callable[[Ref], bool] = bool
) -> tuple[list[Intent], list[Finding]]:
    """Returns the intents of the subjects that `only` picks, and the findings on no subject."""
    enabled = [each for each in CONVENTIONS if each.name in conventions]
    subjects = subjects_in(inventory)
    findings, by_spec = [], defaultdict[Ref, list[Intent]](list)
    for found in specs.read(inventory, subjects):
        if isinstance(found, Finding):
            findings.append(found)
        elif isinstance(found, Intent):
            by_spec[found.subject.ref].append(found)
    intents: dict[Ref, Intent] = {}
    for subject in subjects:
        if only(subject.ref) and (intent := _intent(subject, by_spec[subject.ref], enabled)):
            intents[subject.ref] = _bounded(intent)
    for earlier in inventory.shadowed:
        if (ref := earlier.ref).kind == "Ingress":
            continue  # It asks for nothing. A job that looks at it has a gap.
        # Which definition wins must not decide whether, or how, a subject is scraped.
        if ref in intents or _intent(Subject(ref, (earlier,)), [], enabled):
            intents[ref] = _broken(ref, defined_twice(catalog.AMBIGUOUS, earlier, inventory))
        else:
            findings.append(defined_twice(DUPLICATE, earlier, inventory))
    for subject in subjects:
        is_open = subject.ref.kind == "Rollout" and subject.ref not in intents
        if is_open and only(subject.ref) and (intent := _inherited(subject, intents, inventory)):
            intents[subject.ref] = intent
    return [intents[ref] for ref in sorted(intents)], findings


def _inherited(subject: Subject, intents: dict[Ref, Intent], inventory: Inventory) -> Intent | None:
    """Returns for a Rollout what is asked of the Deployment that it refers to.

    Otherwise a spec that names the Deployment would scrape nothing once that is scaled down.
    """
    rollout = inventory.get(subject.ref)
    source = workloads.referenced_by(rollout) if rollout else None
    if source is None or (asked := intents.get(source)) is None:
        return None
    # An annotation in the pod template reaches the Rollout by itself.
    if asked.convention and any(each.place.path[0] == "spec" for each in asked.scrapes):
        return None
    try:
        members = tuple(e for e in subject.members if not annotated.is_ignored(subject.ref, e))
    except BrokenAnnotationError as error:
        return _broken(subject.ref, *error.findings)
    inherited = replace(asked, subject=Subject(subject.ref, members), is_inherited=True)
    return replace(inherited, findings=()) if members else None


def _intent(
    subject: Subject, by_spec: list[Intent], enabled: Sequence[Convention]
) -> Intent | None:
    ref = subject.ref
    if not by_spec and not any(map(annotated.has_annotations, subject.members)):
        return None
    try:
        members = tuple(each for each in subject.members if not annotated.is_ignored(ref, each))
    except BrokenAnnotationError as error:
        return _broken(ref, *error.findings)
    if not members:
        return None
    asked = [(each, *one) for each in members for one in annotated.parsed(ref, each, enabled)]
    written = [each for each in asked if not each[1].is_implied]
    asked = written if written or by_spec else asked
    if by_spec:
        spec = by_spec[0].scrapes[0].place
        ignored = [overridden(ref, how.name, parsed.place, spec) for _, how, parsed in asked]
        chosen = {each.ref for intent in by_spec for each in intent.subject.members}
        if not (members := tuple(each for each in members if each.ref in chosen)):
            return None
        merged = _merged(Subject(ref, members), by_spec)
        return replace(merged, findings=(*merged.findings, *ignored))
    if not asked:
        return None
    winner, convention, first = min(asked, key=lambda each: enabled.index(each[1]))
    alike, findings = [], list(first.findings)
    for member, how, parsed in asked:
        if how is convention and parsed.scrapes == first.scrapes:
            alike.append(member)
        elif member is winner:
            findings.append(overridden(ref, how.name, parsed.place, first.place))
        elif member not in alike:
            findings.append(_left_out(ref, member, parsed.place, winner))
    subject = Subject(ref, tuple(alike))
    return Intent(subject, first.scrapes, convention.name, findings=tuple(findings))


def _merged(subject: Subject, intents: list[Intent]) -> Intent:
    """Returns one intent from several specs. Endpoints add up, and other fields must agree."""
    agreed: dict[str, tuple[object, Place]] = {}
    for intent in intents:
        place = Place(intent.scrapes[0].place.resource, ("spec",))
        for field, value in (intent.fields | {"attach": intent.attach}).items():
            if value is None:
                continue
            first, where = agreed.setdefault(field, (value, place.inside(field)))
            if value != first:
                message = f"two specs give different values for {field}; the other is at {where}"
                fix = "Make them agree, or set it in one spec only."
                finding = catalog.CONFLICT.finding(subject.ref, message, fix, place.locate(field))
                return _broken(subject.ref, finding)
    return Intent(
        subject,
        tuple(scrape for intent in intents for scrape in intent.scrapes),
        fields={field: value for intent in intents for field, value in intent.fields.items()},
        attach=next((intent.attach for intent in intents if intent.attach), None),
        addresses=intents[0].addresses,
    )


def _bounded(intent: Intent) -> Intent:
    if reason := bounds.excess([each.fields | {"port": each.port} for each in intent.scrapes]):
        ref = intent.subject.ref
        return _broken(ref, bounds.too_large(ref, reason, intent.scrapes[0].place.locate()))
    return intent


def _broken(subject: Ref, *findings: Finding) -> Intent:
    return Intent(Subject(subject, ()), (), findings=findings)


def overridden(subject: Ref, convention: str, loser: Place, winner: Place) -> Finding:
    message = f"the {convention} annotation is ignored: the request at {winner} comes first"
    return OVERRIDDEN.finding(subject, message, "Remove one of the two.", loser.locate())


def _left_out(subject: Ref, member: Resource, place: Place, winner: Resource) -> Finding:
    message = f"{member.ref} is not scraped: it shares a monitor with {winner.ref}, which differs"
    fix = "Annotate their Services instead, or give both the same annotations."
    return catalog.CONFLICT.finding(subject, message, fix, place.locate())


def defined_twice(check: Check, earlier: Resource, inventory: Inventory) -> Finding:
    message = f"defined twice in one source, differently; the other is at {earlier.locate()}"
    fix = "Remove one. For Kustomize patches, pass the output of `kustomize build`."
    return check.finding(earlier.ref, message, fix, inventory.objects[earlier.ref].locate())
