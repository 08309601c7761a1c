"""The explanation of an alert, as text and as JSON."""

from collections.abc import Iterator, Sequence

from scrapeplan.features.explain.alerts import RuleExplanation
from scrapeplan.inventory.resources import Json
from scrapeplan.reports.explanations import MARKS, target_lines
from scrapeplan.reports.targets import target_json
from scrapeplan.reports.text import printable, ref_json


def as_text(walks: Sequence[RuleExplanation]) -> str:
    """Returns the output of `explain alert/NAME` for a terminal: the verdict, then each rule."""
    lines = [f"{walks[0].verdict.replace('-', ' ').upper()}: {walks[0].summary}"]
    for walk in walks:
        lines += _rule_lines(walk)
    return "".join(f"{printable(line).rstrip()}\n" for line in lines)


def walks_json(walks: Sequence[RuleExplanation]) -> Json:
    """Returns the output of `explain alert/NAME` as JSON: the verdict, and each rule's steps."""
    first = walks[0]
    named = {"kind": first.rule.kind, "name": first.rule.name}
    rules = [_rule_json(walk) for walk in walks]
    return named | {"verdict": first.verdict, "summary": first.summary, "rules": rules}


def _rule_lines(walk: RuleExplanation) -> Iterator[str]:
    rule = walk.rule
    yield ""
    yield f"{rule.resource.ref}{f' in {rule.location}' if rule.location.file else ''}"
    yield f"      expr      {' '.join(rule.text.split())}"
    for step in walk.steps:
        yield f"{MARKS[step.result]:<6}{step.name:<10}{'  ' * step.depth}{step.detail}"
        yield from target_lines(step.targets)
    yield from dict.fromkeys(f"Fix:  {step.fix}" for step in walk.steps if step.fix)


def _rule_json(walk: RuleExplanation) -> Json:
    steps = [
        {
            "step": step.name,
            "result": step.result,
            "detail": step.detail,
            "depth": step.depth,
            "fix": step.fix,
            "targets": [target_json(target) for target in step.targets],
        }
        for step in walk.steps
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
