"""An explanation as text and as JSON."""

from collections.abc import Iterator, Sequence

from scrapeplan.checks.relabeling.relabelings import spelled
from scrapeplan.features.explain.records import ExplainedRoute, Explanation
from scrapeplan.inventory.resources import Json, Labels
from scrapeplan.reports.findings import as_paragraph, finding_json
from scrapeplan.reports.targets import address, target_json
from scrapeplan.reports.text import printable, ref_json
from scrapeplan.targets.prometheus.relabel import Effect
from scrapeplan.targets.prometheus.scraping import Target, Trace

MARKS = {"ok": "ok", "failed": "FAIL", "unknown": "?", "not-reached": "--"}
_MOST_TARGETS = 10


def as_text(explanation: Explanation) -> str:
    lines = [f"{explanation.verdict.replace('-', ' ').upper()}: {explanation.summary}"]
    for route in explanation.routes:
        if len(explanation.routes) > 1:
            under = f" under {route.server}" if route.server else ""
            lines += ["", f"{route.pool or route.monitor}{under}"]
        lines += _lines(route)
    lines += [f"Fix:  {explanation.fix}"] if explanation.fix else []
    paragraphs = ["\n".join(map(printable, lines)), *map(as_paragraph, explanation.findings)]
    return "\n\n".join(paragraphs) + "\n"


def explanation_json(explanation: Explanation) -> Json:
    return {
        "object": ref_json(explanation.object),
        "verdict": explanation.verdict,
        "summary": explanation.summary,
        "fix": explanation.fix,
        "routes": [_route_json(each) for each in explanation.routes],
        "findings": [finding_json(each) for each in explanation.findings],
    }


def _lines(route: ExplainedRoute) -> Iterator[str]:
    for step in route.steps:
        # The released JSON calls this step `access`.
        name = "rbac" if step.name == "access" else step.name
        yield f"{MARKS[step.result]:<6}{name:<10}{step.detail}"
    yield from target_lines(route.targets)
    for fault in route.faults:
        yield f"Fix:  {f'{fault.location}: ' if fault.location.file else ''}{fault.fix}"
    if route.trace:
        yield from _trace_lines(route.trace)


def target_lines(targets: Sequence[Target]) -> Iterator[str]:
    for target in targets[:_MOST_TARGETS]:
        yield f"      target    {address(target)} every {target.interval} {_braced(target.labels)}"
    if len(targets) > _MOST_TARGETS:
        yield f"      ... and {len(targets) - _MOST_TARGETS} more"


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


def _route_json(route: ExplainedRoute) -> Json:
    return {
        "monitor": ref_json(route.monitor),
        "prometheus": ref_json(route.server) if route.server else None,
        "pool": route.pool,
        "steps": [{"step": s.name, "result": s.result, "detail": s.detail} for s in route.steps],
        "fixes": [
            {"step": e.stage, "fix": e.fix, "file": e.location.file, "line": e.location.line}
            for e in route.faults
        ],
        "targets": [target_json(each) for each in route.targets],
        "relabeling": _trace_json(route.trace) if route.trace else None,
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
