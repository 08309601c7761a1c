"""A stack whose owner is `us`: its inputs, and the cluster and the state that a run leaves."""

import copy
from dataclasses import replace

from scrapeplan.features.prune import pruning
from scrapeplan.pipeline import forecast, guard, planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings
from tests.builders import deployment, inventory, live_cluster, service, service_monitor

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}


def inputs_of(files, cluster, forbidden=(), **settings):
    parsed = Settings.model_validate({"sources": [{"path": "app.yaml"}], "owner": "us"} | settings)
    live = live_cluster(*(each for each in cluster if each["kind"] not in forbidden))
    live = replace(live, listed=live.listed - {*forbidden}, forbidden=frozenset(forbidden))
    return Inputs(parsed, inventory(*files), live)


def up(files, cluster=None, **settings):
    """The cluster's objects and the state after a first run. The files are deployed by default."""
    inputs = inputs_of(files, files if cluster is None else cluster, **settings)
    plan = planning.make_plan(inputs)
    after = forecast.applied(inputs.cluster, plan).objects
    bodies = {ref: copy.deepcopy(each.body) for ref, each in after.items()}
    patched = frozenset(each.service for each in plan.patches)
    for ref in patched:
        annotations = bodies[ref]["metadata"].setdefault("annotations", {})
        annotations[live_objects.MANAGER_ANNOTATION] = "scrapeplan-labels"
    state = StackState(frozenset(each.ref for each in plan.objects), patched, plan.owner)
    return list(bodies.values()), state


def leftovers(inputs):
    """What `prune` removes from a stack that has lost its state."""
    return pruning.leftovers(pruning.plan_without_state(inputs), inputs, StackState())


def lost_monitors(plan, cluster):
    """What the guard counts as lost, where no file has the subjects."""
    settings = Settings.model_validate({"sources": [{"path": "app.yaml"}], "owner": plan.owner})
    finder = guard.LossFinder(plan, Inputs(settings, inventory(), cluster), cluster)
    return [loss.text for loss in finder.losses()]


def foreign(plan):
    return {change.ref for change in plan.changes if change.reason == "owned by another"}


def repairs(plan):
    return [change.repair for change in plan.changes if change.repair]


def apps(count):
    return [deployment(f"app{i}", ASKS) for i in range(count)]


def linked(name, asks=True, value=None, monitor=None):
    """A Service, and a hand-written monitor that asks for its label as Rancher's do."""
    annotations = {"field.cattle.io/serviceIDs": f'["{name}"]'} if asks else None
    selector = {"matchLabels": {"cattle.io/metrics": value or name}}
    return [
        service(name),
        service_monitor(monitor or name, annotations=annotations, selector=selector),
    ]
