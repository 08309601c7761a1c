"""An explanation as text and as JSON."""

from collections.abc import Iterator, Sequence

from scrapeplan.checks.relabeling.relabelings import describe_relabeling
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
    """Returns the output of `explain` for a terminal: the verdict, then each route's steps."""
    lines = [f"{explanation.verdict.replace('-', ' ').upper()}: {explanation.summary}"]
    for route in explanation.routes:
        if len(explanation.routes) > 1:
            under = f" under {route.server}" if route.server else ""
            lines += ["", f"{route.pool or route.monitor}{under}"]
        lines += _route_lines(route)
    if explanation.fix:
        lines.append(f"Fix:  {explanation.fix}")
    paragraphs = ["\n".join(map(printable, lines)), *map(as_paragraph, explanation.findings)]
    return "\n\n".join(paragraphs) + "\n"


def explanation_json(explanation: Explanation) -> Json:
    return {
        "object": ref_json(explanation.object),
        "verdict": explanation.verdict,
        "summary": explanation.summary,
        "fix": explanation.fix,
        "routes": [_route_json(route) for route in explanation.routes],
        "findings": [finding_json(finding) for finding in explanation.findings],
    }


def _route_lines(route: ExplainedRoute) -> Iterator[str]:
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
    """Yields a line for each of the first few targets, and then a count of the rest."""
    for target in targets[:_MOST_TARGETS]:
        labels = _in_braces(target.labels)
        yield f"      target    {address(target)} every {target.interval} {labels}"
    if len(targets) > _MOST_TARGETS:
        yield f"      ... and {len(targets) - _MOST_TARGETS} more"


def _trace_lines(trace: Trace) -> Iterator[str]:
    """Yields a target's discovered labels, and what each relabel rule did to them."""
    yield from ("", "Discovered:")
    yield from (f'  {name}="{value}"' for name, value in trace.labels.items())
    yield "Relabelling:"
    for effect in trace.effects:
        rule_text = describe_relabeling(effect.rule)
        yield f"  {effect.rule.step:<13}{rule_text}: {_describe_effect(effect)}"


def _describe_effect(effect: Effect) -> str:
    """Returns what one relabel rule did: it dropped the target, changed labels, or nothing."""
    if effect.dropped:
        return f'DROPPED, on "{effect.value}"'
    changes = [f'{name}="{value}"' for name, value in sorted(effect.written.items())]
    return ", ".join(changes + [f"removed {name}" for name in effect.removed]) or "no change"


def _in_braces(labels: Labels) -> str:
    return "{" + ", ".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def _route_json(route: ExplainedRoute) -> Json:
    return {
        "monitor": ref_json(route.monitor),
        "prometheus": ref_json(route.server) if route.server else None,
        "pool": route.pool,
        "steps": [
            {"step": step.name, "result": step.result, "detail": step.detail}
            for step in route.steps
        ],
        "fixes": [
            {
                "step": fault.stage,
                "fix": fault.fix,
                "file": fault.location.file,
                "line": fault.location.line,
            }
            for fault in route.faults
        ],
        "targets": [target_json(target) for target in route.targets],
        "relabeling": _trace_json(route.trace) if route.trace else None,
    }


def _trace_json(trace: Trace) -> Json:
    rules = [
        {
            "purpose": effect.rule.step,
            "rule": describe_relabeling(effect.rule),
            "value": effect.value,
            "written": dict(sorted(effect.written.items())),
            "removed": list(effect.removed),
            "dropped": effect.dropped,
        }
        for effect in trace.effects
    ]
    return {"discovered": dict(trace.labels), "rules": rules}
