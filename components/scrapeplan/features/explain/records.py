"""An explanation, as data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from scrapeplan.checks.faults import Fault
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.prometheus.scraping import Target, Trace

Result = Literal["ok", "failed", "unknown", "not-reached"]
Verdict = Literal["predicted", "partly-scraped", "not-scraped", "not-predicted"]


class ExplainedStep(NamedTuple):
    name: str
    result: Result
    detail: str


@dataclass(frozen=True, slots=True)
class ExplainedRoute:
    """The steps of one endpoint under one server or, with no pool, of a whole monitor."""

    monitor: Ref
    server: Ref | None
    pool: str | None
    steps: tuple[ExplainedStep, ...]
    # In the order of their steps.
    faults: tuple[Fault, ...] = ()
    targets: tuple[Target, ...] = ()
    # The trace of the discovered address that passed the most relabel rules, if it was asked for.
    trace: Trace | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    object: Ref
    verdict: Verdict
    summary: str
    routes: tuple[ExplainedRoute, ...]
    # The findings on the object and its monitors that the routes do not already show.
    findings: tuple[Finding, ...]
    # For an object that no monitor comes near: how to have it scraped.
    fix: str | None = None


class RuleStep(NamedTuple):
    """One step of a rule's way: from being loaded, through its series, to a receiver."""

    name: Literal[
        "valid", "selected", "selector", "recorded", "labels", "sent", "route", "receiver"
    ]
    result: Result
    detail: str
    # How many recording rules lie between this step and the explained rule.
    depth: int = 0
    targets: tuple[Target, ...] = ()
    fix: str | None = None
