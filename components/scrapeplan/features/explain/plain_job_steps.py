"""Explains how plain scrape jobs treat a workload, pod or Service."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.features.explain.lookup import ExplainedObject
from scrapeplan.features.explain.records import ExplainedRoute, ExplainedStep
from scrapeplan.findings.wording import counted
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import Prediction


def routes_of(
    prediction: Prediction, obj: ExplainedObject, with_trace: bool
) -> Iterator[ExplainedRoute]:
    """Yields a route for each job that scrapes the object, or annotation job that drops it."""
    pods = {pod.ref for pod in obj.pods}
    near = {*pods, obj.ref, *(service.resource.ref for service in obj.services)}
    stand_ins = {pod.owner for pod in obj.pods if pod.is_stand_in}
    for outcome in prediction.plain:
        pool, job = outcome.pool, outcome.written
        targets = tuple(
            target
            for target in pool.targets
            if target.pod in pods or target.service == obj.ref or target.object in stand_ins
        )
        traces = [
            pool.trace(address)
            for source in pool.sources
            if source.ref in near
            for address in pool.discovered(source.ref)
            if address.pod is None or address.pod.ref in pods
        ]
        trace = max(
            traces,
            key=lambda trace: sum(not effect.dropped for effect in trace.effects),
            default=None,
        )
        faults: tuple[Fault, ...] = ()
        if targets:
            last = ExplainedStep("relabel", "ok", f"keeps {counted(len(targets), 'target')}")
        elif job.opt_ins and trace and trace.effects[-1].dropped:
            last = ExplainedStep(
                "relabel", "failed", f"dropped by {describe_relabeling(trace.effects[-1].rule)}"
            )
            fix = "Change that rule, or let a monitor scrape it."
            message = f"the job {job.job.name} drops it"
            faults = (Fault("relabel", None, message, fix, job.location),)
        else:
            continue
        steps = (
            ExplainedStep("job", "ok", f"{job.job.name}, at {job.location}, discovers it"),
            last,
        )
        shown = trace if with_trace else None
        yield ExplainedRoute(job.ref, pool.server, job.job.name, steps, faults, targets, shown)


def of_ingress(prediction: Prediction, ingress: Ref) -> Iterator[ExplainedRoute]:
    """Yields a route for each job that probes the Ingress."""
    for outcome in prediction.plain:
        pool, job = outcome.pool, outcome.written
        if targets := tuple(target for target in pool.targets if target.object == ingress):
            steps = (
                ExplainedStep("job", "ok", f"{job.job.name}, at {job.location}, discovers it"),
                ExplainedStep("relabel", "ok", f"keeps {counted(len(targets), 'target')}"),
            )
            yield ExplainedRoute(job.ref, pool.server, job.job.name, steps, (), targets)
