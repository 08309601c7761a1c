"""Workloads that ask for a scrape and have no pods now, such as a CronJob between two runs."""

from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory import kinds, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, dig
from scrapeplan.targets.kubernetes import stand_ins


def idle_in(inventory: Inventory, namespace: str | None) -> list[Ref]:
    """Returns the top-level workloads that have a scrape annotation and no pod now."""
    running = {workloads.top_owner(pod, inventory) for pod in inventory.of_kind("Pod")}
    return sorted(
        workload.ref
        for workload in inventory.of_kind(*kinds.WORKLOADS, namespace=namespace)
        if workload.ref not in running
        and not workloads.controller(workload)
        and stand_ins.has_only_known_pods(workload, inventory)
        and any(
            value == "true" and sanitised(key) in prometheus_io.OPT_INS
            for key, value in dig(workloads.template(workload), "metadata", "annotations").items()
        )
    )
