"""A migration as text and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.features.migrate.records import HARMFUL, Migration, Pair, counts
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
    sections = [
        [_headline(migration), *_groups(migration.pairs), *_alerts(migration)],
        [line for each in migration.findings for line in as_paragraph(each).split("\n")],
        limits.not_predicted_lines(migration.gaps),
        list(_settings(migration)),
        ["Cannot be matched:", *(f"  {e}" for e in migration.unmatched)]
        * bool(migration.unmatched),
        list(_cut_over(migration)),
        list(_leftovers(migration)),
        list(migration.notes),
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines) + "\n"


def migration_json(migration: Migration) -> Json:
    return {
        "safe": migration.is_safe,
        "jobs": list(migration.jobs),
        "counts": counts(migration.pairs),
        "targets": [_pair_json(each) for each in migration.pairs],
        "alerts": [
            {"name": e.name, "kind": e.kind, "object": ref_json(e.rule), "selector": e.selector}
            for e in migration.alerts
        ],
        "findings": [finding_json(each) for each in migration.findings],
        "notPredicted": limits.not_predicted_json(migration.gaps),
        "settings": _asked_for(migration),
        "countsWithSettings": counts(migration.with_settings),
        "unmatched": list(migration.unmatched),
        "cutOver": migration.cut_over._asdict(),
        "rancher": [{"object": ref_json(ref), "needed": why} for ref, why in migration.leftovers],
        "notes": list(migration.notes),
    }


def _pair_json(pair: Pair) -> Json:
    return {
        "status": pair.status,
        "old": target_json(pair.old) if pair.old else None,
        "new": target_json(pair.new) if pair.new else None,
        "differences": [
            {"name": each.name, "label": each.is_label, "old": each.before, "new": each.after}
            for each in pair.differences
        ],
        "reason": pair.reason or None,
    }


def _headline(migration: Migration) -> str:
    if not migration.pairs:
        return "NOT SAFE: neither side has a target in the input, so nothing is proven"
    return f"{'SAFE' if migration.is_safe else 'NOT SAFE'}: {_tally(migration.pairs)}"


def _tally(pairs: Sequence[Pair]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts(pairs).items())


def _groups(pairs: Sequence[Pair]) -> Iterator[str]:
    """Yields the report's lines, grouping targets by status, old job and differences."""
    groups = defaultdict[tuple[str, str, tuple[str, ...]], list[Pair]](list)
    for pair in (each for each in pairs if each.status != "identical"):
        old = pair.old
        source = "" if old is None else old.monitor.name if not old.monitor.namespace else "Rancher"
        groups[pair.status, source, tuple(_details(pair))].append(pair)
    for (status, source, details), found in groups.items():
        whose = f" of {source}" if source else ""
        what = some(_where(each.target) for each in found)
        yield f"{status.upper():<9}{counted(len(found), 'target')}{whose}: {what}"
        yield from (_INDENT + each for each in details)


def _where(target: Target) -> str:
    return f"{target.object} {target.probed or f':{target.port}{target.path}'}"


def _asked_for(migration: Migration) -> Json:
    """Returns the settings that would match the jobs, by their keys in a stack file."""
    found = {"scrapeplan:annotationJobs": migration.settings, "scrapeplan:prober": migration.prober}
    return {key: value for key, value in found.items() if value is not None}


def _details(pair: Pair) -> Iterator[str]:
    yield from filter(None, [pair.reason])
    labels = [each for each in pair.differences if each.is_label]
    for words, names in (
        ("labels lost", [each.name for each in labels if each.after is None]),
        ("labels added", [each.name for each in labels if each.before is None]),
    ):
        yield from [f"{words}: {', '.join(names)}"] * bool(names)
    for name, before, after, is_label in pair.differences:
        if not is_label or (before and after):
            yield f"{'label ' * is_label}{name}: {before or 'none'} -> {after or 'none'}"


def _alerts(migration: Migration) -> Iterator[str]:
    for each in migration.alerts:
        effect = "would fire" if each.fires else "would match nothing"
        where = each.location if each.location.file else each.rule
        yield f"{each.kind.upper():<9}{each.name} ({where}): {each.selector} {effect}"


def _settings(migration: Migration) -> Iterator[str]:
    if not (settings := _asked_for(migration)):
        return
    yield "To match these jobs, put this under `config:` in the stack file:"
    yield from _pasted(settings)
    yield f"With it: {_tally(migration.with_settings)}"
    harmed = [each for each in migration.with_settings if each.status in HARMFUL]
    known = [each for each in migration.pairs if each.status == "lost"]
    yield from _groups([] if harmed == known else harmed)


def _pasted(data: object) -> list[str]:
    return ["", *(f"  {line}" for line in as_snippet(data).splitlines()), ""]


def _cut_over(migration: Migration) -> Iterator[str]:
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
    yield from _pasted([rule])
    yield "The way back: remove the rule and reload. Once the old targets are up, take the"
    yield "namespace out of `namespaces` and run `pulumi up`."


def _leftovers(migration: Migration) -> Iterator[str]:
    if free := [ref for ref, needed in migration.leftovers if needed is None]:
        yield "Left by Rancher. Once its controller is off and our targets are up, delete:"
        yield from (f"  {ref}" for ref in free)
    if kept := [each for each in migration.leftovers if each.needed]:
        yield "Left by Rancher, and still needed:"
        yield from (f"  {ref}: {why}" for ref, why in kept)
