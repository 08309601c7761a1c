"""Two `keep` relabelings that nothing can pass both of."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from scrapeplan.checks.faults import Route
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import TARGETS, as_yaml, may_write
from scrapeplan.findings.records import Check, Finding
from scrapeplan.rules.series import partial_regexes, relabeling
from scrapeplan.targets.prometheus.relabel import RelabelRule

EXCLUSIVE_KEEPS = Check("relabeling/exclusive-keeps", "warning")


@checker(WholeInput, is_slow=True)
def exclusive_keeps(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each list of relabelings whose `keep` items together drop everything."""
    for route in relabelings.relabelled_routes(whole, context):
        for field, rules in relabelings.rules_by_field(route):
            if finding := _first_exclusive_pair(route, field, rules):
                yield finding


def _first_exclusive_pair(route: Route, field: str, rules: Sequence[RelabelRule]) -> Finding | None:
    """Returns a finding on the first two `keep` items that want different values of one label."""
    keeps = [
        (i, rule)
        for i, rule in enumerate(rules)
        if rule.action == "keep" and rule.position is not None
    ]
    for (start, first), (end, second) in combinations(keeps, 2):
        labels = first.source_labels
        if (labels, first.separator) != (second.source_labels, second.separator):
            continue
        is_rewritten = any(
            may_write(rule, label) or relabeling.removes(rule, label)
            for rule in rules[start:end]
            for label in labels
        )
        if is_rewritten or second.step != "relabeling":
            continue
        if partial_regexes.are_disjoint(first.regex, second.regex):
            what = "target" if field == TARGETS else "series"
            message = (
                f"{field} keep only /{first.regex}/ and then only /{second.regex}/ of "
                f"{', '.join(labels)}; nothing matches both, so every {what} is dropped"
            )
            merged = "|".join(keep.regex for _, keep in keeps if keep.source_labels == labels)
            fix = f"Merge them into one item: `{as_yaml(first._replace(regex=merged))}`."
            return relabelings.finding_on(EXCLUSIVE_KEEPS, route, field, second, message, fix)
    return None
