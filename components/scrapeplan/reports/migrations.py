"""A migration as text and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.features.migrate.records import HARMFUL, MigratedTarget, Migration, counts
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory.resources import Json
from scrapeplan.reports import limits
from scrapeplan.reports.findings import as_paragraph, finding_json
from scrapeplan.reports.objects import as_snippet
from scrapeplan.reports.targets import target_json
from scrapeplan.reports.text import printable, ref_json
from scrapeplan.targets.prometheus.scraping import Target

_INDENT = " " * 9


def as_text(migration: Migration) -> str:
    """Returns the output of `migrate` for a terminal."""
    unmatched = [f"  {reason}" for reason in migration.unmatched]
    sections = [
        [
            _headline(migration),
            *_grouped_target_lines(migration.pairs),
            *_affected_alert_lines(migration),
        ],
        [line for finding in migration.findings for line in as_paragraph(finding).split("\n")],
        limits.not_predicted_lines(migration.gaps),
        list(_suggested_settings_lines(migration)),
        ["Cannot be matched:", *unmatched] if unmatched else [],
        list(_cut_over_lines(migration)),
        list(_rancher_leftover_lines(migration)),
        list(migration.notes),
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines) + "\n"


def migration_json(migration: Migration) -> Json:
    return {
        "safe": migration.is_safe,
        "jobs": list(migration.jobs),
        "counts": counts(migration.pairs),
        "targets": [_pair_json(pair) for pair in migration.pairs],
        "alerts": [
            {
                "name": alert.name,
                "kind": alert.kind,
                "object": ref_json(alert.object),
                "selector": alert.selector,
            }
            for alert in migration.alerts
        ],
        "findings": [finding_json(finding) for finding in migration.findings],
        "notPredicted": limits.not_predicted_json(migration.gaps),
        "settings": _suggested_settings(migration),
        "countsWithSettings": counts(migration.with_settings),
        "unmatched": list(migration.unmatched),
        "cutOver": migration.cut_over._asdict(),
        "rancher": [{"object": ref_json(ref), "needed": why} for ref, why in migration.leftovers],
        "notes": list(migration.notes),
    }


def _pair_json(pair: MigratedTarget) -> Json:
    return {
        "status": pair.status,
        "old": target_json(pair.old) if pair.old else None,
        "new": target_json(pair.new) if pair.new else None,
        "differences": [
            {"name": diff.name, "label": diff.is_label, "old": diff.before, "new": diff.after}
            for diff in pair.differences
        ],
        "reason": pair.reason or None,
    }


def _headline(migration: Migration) -> str:
    if not migration.pairs:
        return "NOT SAFE: neither side has a target in the input, so nothing is proven"
    return f"{'SAFE' if migration.is_safe else 'NOT SAFE'}: {_tally(migration.pairs)}"


def _tally(pairs: Sequence[MigratedTarget]) -> str:
    """Returns the number of targets in each status, as in "3 identical, 1 lost"."""
    return ", ".join(f"{count} {status}" for status, count in counts(pairs).items())


def _grouped_target_lines(pairs: Sequence[MigratedTarget]) -> Iterator[str]:
    """Yields the report's lines, grouping targets by status, old job and differences."""
    groups = defaultdict[tuple[str, str, tuple[str, ...]], list[MigratedTarget]](list)
    for pair in pairs:
        if pair.status == "identical":
            continue
        source = ""
        if pair.old is not None:
            source = "Rancher" if pair.old.monitor.namespace else pair.old.monitor.name
        groups[pair.status, source, tuple(_difference_lines(pair))].append(pair)
    for (status, source, details), similar in groups.items():
        whose = f" of {source}" if source else ""
        what = some(_target_name(pair.target) for pair in similar)
        yield f"{status.upper():<9}{counted(len(similar), 'target')}{whose}: {what}"
        yield from (_INDENT + detail for detail in details)


def _target_name(target: Target) -> str:
    return f"{target.object} {target.probed or f':{target.port}{target.path}'}"


def _suggested_settings(migration: Migration) -> Json:
    """Returns the settings that would match the jobs, by their keys in a stack file."""
    settings = {
        "scrapeplan:annotationJobs": migration.settings,
        "scrapeplan:prober": migration.prober,
    }
    return {key: value for key, value in settings.items() if value is not None}


def _difference_lines(pair: MigratedTarget) -> Iterator[str]:
    """Yields why an old target has no successor, or how its successor differs."""
    yield from filter(None, [pair.reason])
    labels = [difference for difference in pair.differences if difference.is_label]
    for words, names in (
        ("labels lost", [difference.name for difference in labels if difference.after is None]),
        ("labels added", [difference.name for difference in labels if difference.before is None]),
    ):
        if names:
            yield f"{words}: {', '.join(names)}"
    for name, before, after, is_label in pair.differences:
        if not is_label or (before and after):
            prefix = "label " if is_label else ""
            yield f"{prefix}{name}: {before or 'none'} -> {after or 'none'}"


def _affected_alert_lines(migration: Migration) -> Iterator[str]:
    for alert in migration.alerts:
        effect = "would fire" if alert.fires else "would match nothing"
        where = alert.location if alert.location.file else alert.object
        yield f"{alert.kind.upper():<9}{alert.name} ({where}): {alert.selector} {effect}"


def _suggested_settings_lines(migration: Migration) -> Iterator[str]:
    if not (settings := _suggested_settings(migration)):
        return
    yield "To match these jobs, put this under `config:` in the stack file:"
    yield from _indented_yaml_lines(settings)
    yield f"With it: {_tally(migration.with_settings)}"
    harmed = [pair for pair in migration.with_settings if pair.status in HARMFUL]
    known = [pair for pair in migration.pairs if pair.status == "lost"]
    yield from _grouped_target_lines([] if harmed == known else harmed)


def _indented_yaml_lines(data: object) -> list[str]:
    return ["", *(f"  {line}" for line in as_snippet(data).splitlines()), ""]


def _cut_over_lines(migration: Migration) -> Iterator[str]:
    """Yields the steps to move namespaces from the old jobs to our monitors, and to go back."""
    ready, blocked, rule = migration.cut_over
    if blocked:
        hint = "" if rule else " For the steps of one even so, add -n NS."
        yield f"Not ready to cut over: {some(blocked)}.{hint}"
    if rule is None:
        return
    yield f"To cut over {some(ready or blocked)}{'' if ready else ' even so'}:"
    yield "1. Add to the stack's `namespaces`, if set, and run `pulumi up`. Both sides scrape."
    yield "2. Run `scrapeplan verify --prometheus URL` until our targets are up."
    yield f"3. Put this first in the relabel_configs of {', '.join(migration.jobs)}, and reload:"
    yield from _indented_yaml_lines([rule])
    yield "The way back: remove the rule and reload. Once the old targets are up, take the"
    yield "namespace out of `namespaces` and run `pulumi up`."


def _rancher_leftover_lines(migration: Migration) -> Iterator[str]:
    if free := [ref for ref, needed in migration.leftovers if needed is None]:
        yield "Left by Rancher. Once its controller is off and our targets are up, delete:"
        yield from (f"  {ref}" for ref in free)
    if kept := [leftover for leftover in migration.leftovers if leftover.needed]:
        yield "Left by Rancher, and still needed:"
        yield from (f"  {ref}: {why}" for ref, why in kept)
