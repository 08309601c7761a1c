"""Which findings a change brings, and which were there before it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from scrapeplan.checks.scrape import duplicates
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.analysis import findings_of_base

NewAndOlder = tuple[tuple[Finding, ...], tuple[Finding, ...]]


def new_and_older(before: Side, after: Side, findings: Sequence[Finding]) -> NewAndOlder:
    """Divides the findings after a change into those that it brings and those that the base had."""
    new_names = _renamed(
        before.inventory, after.inventory, {finding.object for finding in findings}
    )
    old_names = {new: old for old, new in new_names.items()}
    as_in_base = [_with_name(finding, old_names) for finding in findings]
    settings = before.revision.inputs.settings
    in_base = findings_of_base(before.analysis, before.plan, settings, as_in_base)
    return split([_with_name(finding, new_names) for finding in in_base], findings)


def split(before: Sequence[Finding], after: Sequence[Finding]) -> NewAndOlder:
    """Returns the new findings and the older ones. Each old finding accounts for one at most."""
    unused, new = list(before), list(after)
    for key_of in (_exact_key, _loose_key, _duplicated_target_key):
        unused, new = _without(unused, new, key_of), _without(new, unused, key_of)
    fresh = set(new)
    return tuple(new), tuple(finding for finding in after if finding not in fresh)


def _renamed(before: Inventory, after: Inventory, among: set[Ref]) -> dict[Ref, Ref]:
    """Maps a deleted object to the added one, among those given, that has the same spec."""
    new_names: dict[Ref, Ref] = {}
    for ref in sorted(among - before.objects.keys()):
        added = after.get(ref)
        if not (added and added.spec):
            continue
        for old in before.of_kind(ref.kind):
            is_deleted = not after.get(old.ref) and old.ref not in new_names
            if is_deleted and old.spec == added.spec:
                new_names[old.ref] = ref
                break
    return new_names


def _with_name(finding: Finding, names: Mapping[Ref, Ref]) -> Finding:
    """Returns the finding with its object renamed, if `names` has another name for it."""
    return replace(finding, object=names[finding.object]) if finding.object in names else finding


def _exact_key(finding: Finding) -> Hashable:
    return finding.check, finding.severity, finding.object, finding.message


def _loose_key(finding: Finding) -> Hashable:
    """Returns what identifies a finding when the lines, counts and hints in its message move."""
    quoted = re.search(r'"[^"]*"', finding.message)
    about = finding.object
    # Under the shared layout, a subject's Service gets the findings that its own monitor would.
    about = about._replace(kind="ServiceMonitor") if about.kind == "Service" else about
    return finding.check, finding.severity, about, quoted and quoted[0]


def _duplicated_target_key(finding: Finding) -> Hashable:
    """Identifies a double scrape by its target, since a rename moves it to the other monitor."""
    if finding.check != duplicates.SCRAPED_TWICE.id:
        return finding
    return finding.check, finding.severity, finding.message.partition(": by ")[0]


def _without(
    findings: Sequence[Finding], others: Sequence[Finding], key_of: Callable[[Finding], Hashable]
) -> list[Finding]:
    """Returns the findings that are left once each of the others has cancelled one like it."""
    unmatched, rest = Counter(map(key_of, others)), []
    for finding in findings:
        unmatched[key_of(finding)] -= 1
        if unmatched[key_of(finding)] < 0:
            rest.append(finding)
    return rest
