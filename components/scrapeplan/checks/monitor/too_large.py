"""A monitor that is too large for its targets to be predicted."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.findings.records import Check
from scrapeplan.targets.engine import MonitorOutcome

TOO_LARGE = Check("monitor/too-large", "warning")


@checker(MonitorOutcome)
def oversized_monitor(outcome: MonitorOutcome, _context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if the monitor exceeds one of the bounds of the prediction."""
    excess = outcome.excess
    if excess and not outcome.rejection:
        message = f"its targets are not predicted: {excess.reason}"
        yield Fault("monitor", TOO_LARGE, message, excess.fix, outcome.monitor.locate(*excess.path))
