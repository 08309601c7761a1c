"""What holds for every input. That none gives a traceback is in test_fuzzing.py."""

import random
import re
from dataclasses import replace

import pytest

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Origin
from scrapeplan.pipeline import analysis, forecast, planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.reports import objects as object_reports
from scrapeplan.settings import Settings
from scrapeplan.sources import manifests
from tests.external import spec
from tests.worlds import SEEDS, world

# Kubernetes' rules, spelt out here so that a slip in the product's own patterns shows.
SERVICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


def inputs_of(objects, settings):
    read = manifests.inventory_of([(each, Origin("app.yaml", len)) for each in objects], "shop")
    return Inputs(Settings.model_validate({"sources": [{"path": "app.yaml"}]} | settings), read)


def shuffled(data, chance):
    """Mappings in another order, at every depth. The order of a list may have a meaning."""
    if isinstance(data, dict):
        return {key: shuffled(data[key], chance) for key in chance.sample(list(data), len(data))}
    return [shuffled(each, chance) for each in data] if isinstance(data, list) else data


def as_cluster(inventory):
    listed = frozenset(kinds.KINDS.keys() - {"Secret", "ConfigMap", "Monitor"})
    live = (replace(e, origin=None) for e in inventory.objects.values() if e.ref.kind in listed)
    return replace(Inventory.of(live), listed=listed)


def test_the_worlds_ask_for_every_kind_of_object():
    plans = [planning.make_plan(inputs_of(*world(seed))) for seed in SEEDS]
    generated = {each.ref.kind for plan in plans for each in plan.objects}
    assert generated == {"Service", "ServiceMonitor", "PodMonitor", "ScrapeConfig", "Endpoints"}
    assert any(plan.patches for plan in plans)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_generated_name_is_valid(seed):
    inputs = inputs_of(*world(seed))
    plan = planning.make_plan(inputs)
    refs = [each.ref for each in plan.objects]
    services = [each for each in plan.objects if each.ref.kind == "Service"]
    ports = [[port["name"] for port in each.spec["ports"]] for each in services]
    labels = [v for each in (*plan.objects, *plan.patches) for v in each.labels.values()]
    names = [ref.name for ref in refs]

    assert len(set(refs) - inputs.sources.objects.keys()) == len(refs) > 10
    assert [each for each in ports if len(set(each)) < len(each)] == []
    assert [e for group in (names, *ports) for e in group if not SERVICE_NAME.fullmatch(e)] == []
    assert [each for each in labels if not LABEL_VALUE.fullmatch(each)] == []


def test_nothing_is_generated_in_a_namespace_that_cannot_exist():
    plan = planning.make_plan(inputs_of([spec(namespace="Shop Team", addresses=["192.0.2.1"])], {}))
    messages = [each.message for each in plan.findings]
    assert (plan.objects, messages) == ((), ['Kubernetes would refuse the namespace "Shop Team"'])


@pytest.mark.parametrize("seed", SEEDS)
def test_order_never_matters(seed):
    def results(objects, settings):
        inputs = inputs_of(objects, settings)
        plan = planning.make_plan(inputs)
        found = analysis.analyse(inputs, plan)
        return (
            object_reports.as_yaml(plan.objects),
            plan.patches,
            found.prediction.targets,
            found.findings,
        )

    chance, (objects, settings) = random.Random(seed), world(seed)
    other = shuffled([chance.sample(objects, len(objects)), settings], chance)

    assert results(*other) == results(objects, settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_planning_on_an_applied_plan_changes_nothing(seed):
    inputs = inputs_of(*world(seed))
    first = planning.make_plan(replace(inputs, cluster=as_cluster(inputs.sources)))
    after = forecast.applied(inputs.sources, first)
    live = as_cluster(after)
    specs = Inventory.of(inputs.sources.of_kind("Monitor"))
    runs = {
        "from files": replace(inputs, cluster=live),
        "from the cluster": replace(inputs, sources=live.overlay(specs), cluster=live),
        # The worlds have names that a real cluster would refuse, and this one has taken.
        "from an export": replace(inputs, sources=replace(after, refusals=())),
    }

    for name, again in runs.items():
        second = planning.make_plan(again)
        assert (second.objects, second.patches) == (first.objects, first.patches), name
        assert {each.ref for each in second.present} == {each.ref for each in first.objects}, name
