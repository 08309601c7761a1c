"""An explanation as text and as JSON."""

from collections.abc import Iterator

from scrapeplan.checks.no_targets import spelled
from scrapeplan.features.explain.records import Explanation, Walk
from scrapeplan.inventory.resources import Json, Labels
from scrapeplan.reports.findings import as_paragraph, finding_json
from scrapeplan.reports.targets import address, target_json
from scrapeplan.reports.text import printable, ref_json
from scrapeplan.targets.prometheus.relabel import Effect
from scrapeplan.targets.prometheus.scraping import Trace

_MARKS = {"ok": "ok", "failed": "FAIL", "unknown": "?", "not-reached": "--"}
_MOST_TARGETS = 10


def as_text(explanation: Explanation) -> str:
    lines = [f"{explanation.verdict.replace('-', ' ').upper()}: {explanation.summary}"]
    for walk in explanation.walks:
        if len(explanation.walks) > 1:
            under = f" under {walk.server}" if walk.server else ""
            lines += ["", f"{walk.pool or walk.monitor}{under}"]
        lines += _lines(walk)
    lines += [f"Fix:  {explanation.fix}"] if explanation.fix else []
    paragraphs = ["\n".join(map(printable, lines)), *map(as_paragraph, explanation.findings)]
    return "\n\n".join(paragraphs) + "\n"


def explanation_json(explanation: Explanation) -> Json:
    return {
        "object": ref_json(explanation.object),
        "verdict": explanation.verdict,
        "summary": explanation.summary,
        "fix": explanation.fix,
        "routes": [_walk_json(each) for each in explanation.walks],
        "findings": [finding_json(each) for each in explanation.findings],
    }


def _lines(walk: Walk) -> Iterator[str]:
    for step in walk.steps:
        yield f"{_MARKS[step.result]:<6}{step.name:<10}{step.detail}"
    for target in walk.targets[:_MOST_TARGETS]:
        yield f"      target    {address(target)} every {target.interval} {_braced(target.labels)}"
    if len(walk.targets) > _MOST_TARGETS:
        yield f"      ... and {len(walk.targets) - _MOST_TARGETS} more"
    for fault in walk.faults:
        yield f"Fix:  {f'{fault.location}: ' if fault.location.file else ''}{fault.fix}"
    if walk.trace:
        yield from _trace_lines(walk.trace)


def _trace_lines(trace: Trace) -> Iterator[str]:
    yield from ("", "Discovered:")
    yield from (f'  {name}="{value}"' for name, value in trace.labels.items())
    yield "Relabelling:"
    for effect in trace.effects:
        yield f"  {effect.rule.step:<13}{spelled(effect.rule)}: {_outcome(effect)}"


def _outcome(effect: Effect) -> str:
    if effect.dropped:
        return f'DROPPED, on "{effect.value}"'
    changes = [f'{name}="{value}"' for name, value in sorted(effect.written.items())]
    return ", ".join(changes + [f"removed {name}" for name in effect.removed]) or "no change"


def _braced(labels: Labels) -> str:
    return "{" + ", ".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def _walk_json(walk: Walk) -> Json:
    return {
        "monitor": ref_json(walk.monitor),
        "prometheus": ref_json(walk.server) if walk.server else None,
        "pool": walk.pool,
        "steps": [{"step": s.name, "result": s.result, "detail": s.detail} for s in walk.steps],
        "fixes": [
            {"step": e.stage, "fix": e.fix, "file": e.location.file, "line": e.location.line}
            for e in walk.faults
        ],
        "targets": [target_json(each) for each in walk.targets],
        "relabeling": _trace_json(walk.trace) if walk.trace else None,
    }


def _trace_json(trace: Trace) -> Json:
    rules = [
        {
            "purpose": each.rule.step,
            "rule": spelled(each.rule),
            "value": each.value,
            "written": dict(sorted(each.written.items())),
            "removed": list(each.removed),
            "dropped": each.dropped,
        }
        for each in trace.effects
    ]
    return {"discovered": dict(trace.labels), "rules": rules}
