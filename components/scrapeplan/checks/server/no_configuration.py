"""A Prometheus for which the operator cannot write any configuration."""

from collections.abc import Iterator

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.targets import gaps

NO_CONFIGURATION = Check("server/no-configuration", "error")


@checker(WholeInput)
def unconfigured_servers(_whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each server whose own spec keeps it from being configured."""
    fix = "Correct its spec. Until then no change to any monitor reaches it."
    for server in context.prediction.servers:
        if reason := gaps.of_configuration(server):
            yield NO_CONFIGURATION.finding(server.ref, reason, fix, server.locate("spec"))
