"""A Prometheus object whose flags put it in agent mode."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check
from scrapeplan.inventory.operator import server_flags

AGENT_MODE = Check("server/agent-mode", "error")


@checker(WholeInput)
def servers_in_agent_mode(_whole: WholeInput, context: CheckContext) -> Iterator[Fault]:
    """Yields a fault for each. An agent refuses the storage flags that the operator passes."""
    for server in context.prediction.servers:
        if field := server_flags.agent_mode_field(server):
            message = f"{server.ref} cannot start in agent mode, which has no storage and no rules"
            fix = f"Take `agent` out of spec.{field}. For an agent, use the kind PrometheusAgent."
            location = server.locate("spec", field)
            yield Fault("server", AGENT_MODE, message, fix, location, about=server.ref)
