"""How a check is written: a function under `@checker`, in any module below checks/.

Every such function is called as `function(subject, context)`, and yields any of:

- a `Fault`, for something that keeps targets from being scraped. `diff` counts the fault's
  `failing` targets as lost, and `explain` shows a monitor's or a route's fault as a failed step;
- a `Finding`, for any other problem;
- a `NotChecked`, where the input cannot tell.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from scrapeplan.checks.faults import Fault, Route, Stage
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.settings import Settings
from scrapeplan.targets.engine import MonitorOutcome, Prediction

if TYPE_CHECKING:  # `render` imports some checks, and starts sooner without rules/.
    from scrapeplan.rules.evaluation import Evaluation
    from scrapeplan.rules.series.observed import Series

Result = Fault | Finding | NotChecked
_Index = TypeVar("_Index")


class CheckContext:
    """What every check may read beside its subject."""

    def __init__(self, prediction: Prediction) -> None:
        self.prediction = prediction
        self.cluster = prediction.cluster
        self.inventory = prediction.cluster.inventory
        self._indexes: dict[object, object] = {}

    def index(self, build: Callable[..., _Index], *arguments: object) -> _Index:
        """Returns `build(*arguments)`, which is called only the first time that it is asked for."""
        if build not in self._indexes:
            self._indexes[build] = build(*arguments)
        return cast(_Index, self._indexes[build])


@dataclass(frozen=True, slots=True)
class WholeInput:
    """The subject of a check that runs once, after the checks on single monitors and routes."""

    settings: Settings
    rules: "Evaluation"
    # Returns the id of every check. It is a function because the first call is slow.
    check_ids: Callable[[], Collection[str]]
    plan_findings: Sequence[Finding] = ()
    # Whether a finding only repeats what the plan has reported of the same subject.
    follows_from_plan: Callable[[Finding], bool] = lambda _: False
    # The objects that a slow check has to report on.
    is_wanted: Callable[[Ref], bool] = lambda _: True
    # The series of a running Prometheus, if one was asked.
    live_series: "Series | None" = None
    # The routes that have targets and no fault. A slow check must not rely on them.
    working_routes: Sequence[Route] = ()


# A `MonitorOutcome` is one monitor under one server, and a `Route` is one endpoint of that monitor.
_Subject = TypeVar("_Subject", MonitorOutcome, Route, WholeInput)


@dataclass(frozen=True, slots=True)
class Checker(Generic[_Subject]):
    """A check's function, and when to run it. See `checker` for the fields."""

    run: Callable[[_Subject, CheckContext], Iterable[Result]]
    subject_type: type[_Subject]
    stage: Stage | None
    is_slow: bool
    runs_in_up: bool


AnyChecker = Checker[Any]


def checker(
    subject_type: type[_Subject],
    *,
    stage: Stage | None = None,
    is_slow: bool = False,
    runs_in_up: bool = False,
) -> Callable[[Callable[[_Subject, CheckContext], Iterable[Result]]], Checker[_Subject]]:
    """Marks a function as a check, to be called for every subject of this type.

    `stage` orders the checks on a route, so that the earliest fault counts as the cause.
    `is_slow` lets `diff` run the check on its base only for the objects in `is_wanted`; no target
    may depend on such a check. `runs_in_up` makes `pulumi up` run a check on the whole input too,
    for the objects that it generates; it always runs the checks on monitors and routes.
    """
    in_up = runs_in_up or subject_type is not WholeInput
    return lambda function: Checker(function, subject_type, stage, is_slow, in_up)
