"""The explanation of an alert, as text and as JSON."""

from collections.abc import Iterator, Sequence

from scrapeplan.features.explain.alerts import RuleWalk
from scrapeplan.inventory.resources import Json
from scrapeplan.reports.explanations import MARKS, target_lines
from scrapeplan.reports.targets import target_json
from scrapeplan.reports.text import printable, ref_json


def as_text(walks: Sequence[RuleWalk]) -> str:
    lines = [f"{walks[0].verdict.replace('-', ' ').upper()}: {walks[0].summary}"]
    for walk in walks:
        lines += _lines(walk)
    return "".join(f"{printable(each).rstrip()}\n" for each in lines)


def walks_json(walks: Sequence[RuleWalk]) -> Json:
    first = walks[0]
    named = {"kind": first.rule.kind, "name": first.rule.name}
    rules = [_walk_json(each) for each in walks]
    return named | {"verdict": first.verdict, "summary": first.summary, "rules": rules}


def _lines(walk: RuleWalk) -> Iterator[str]:
    rule = walk.rule
    yield ""
    yield f"{rule.resource.ref}{f' in {rule.location}' if rule.location.file else ''}"
    yield f"      expr      {' '.join(rule.text.split())}"
    for step in walk.steps:
        yield f"{MARKS[step.result]:<6}{step.name:<10}{'  ' * step.depth}{step.detail}"
        yield from target_lines(step.targets)
    yield from dict.fromkeys(f"Fix:  {step.fix}" for step in walk.steps if step.fix)


def _walk_json(walk: RuleWalk) -> Json:
    steps = [
        {
            "step": each.name,
            "result": each.result,
            "detail": each.detail,
            "depth": each.depth,
            "fix": each.fix,
            "targets": [target_json(target) for target in each.targets],
        }
        for each in walk.steps
    ]
    return {
        "object": ref_json(walk.rule.resource.ref),
        "file": walk.rule.location.file,
        "line": walk.rule.location.line,
        "expr": walk.rule.text,
        "verdict": walk.verdict,
        "summary": walk.summary,
        "steps": steps,
    }
