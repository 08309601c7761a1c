"""Which findings a change brings, and which were there before it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from scrapeplan.findings.records import Finding


def split(
    before: Sequence[Finding], after: Sequence[Finding]
) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """The new ones and the older ones. Each old finding accounts for one at most."""
    unused, new = list(before), list(after)
    for likeness in (_wording, _gist):
        unused, new = _without(unused, new, likeness), _without(new, unused, likeness)
    fresh = set(new)
    return tuple(new), tuple(each for each in after if each not in fresh)


def _wording(finding: Finding) -> Hashable:
    return finding.check, finding.severity, finding.object, finding.message


def _gist(finding: Finding) -> Hashable:
    """A message also tells of lines, counts and near misses, which move while the fault stays."""
    quoted = re.search(r'"[^"]*"', finding.message)
    about = finding.object
    # Under the shared layout, a subject's Service gets the findings that its own monitor would.
    about = about._replace(kind="ServiceMonitor") if about.kind == "Service" else about
    return finding.check, finding.severity, about, quoted and quoted[0]


def _without(
    findings: Sequence[Finding], others: Sequence[Finding], likeness: Callable[[Finding], Hashable]
) -> list[Finding]:
    spare, rest = Counter(map(likeness, others)), []
    for each in findings:
        spare[likeness(each)] -= 1
        if spare[likeness(each)] < 0:
            rest.append(each)
    return rest
