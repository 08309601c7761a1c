"""Hand-written monitors in a source with `manage: true`, from one run to the next."""

import copy
from dataclasses import replace

import pytest
from pydantic import ValidationError

from scrapeplan.admission import Admission
from scrapeplan.features.watch import changes
from scrapeplan.inventory import ownership
from scrapeplan.parsing import validation
from scrapeplan.pipeline import analysis, planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import reading
from tests.builders import (
    deployment,
    inventory,
    live_cluster,
    manifest,
    namespace,
    probe,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.features.diff.comparing import pod
from tests.pipeline import stacks
from tests.pipeline.stacks import ASKS, linked
from tests.pipeline.test_existing_scrapes import SAME_LABELS
from tests.sources.cluster.test_admission import DENIED, Server

MANAGED, PLAIN, APPS = {"path": "monitors", "manage": True}, {"path": "monitors"}, {"path": "apps"}
CLUSTER = {"cluster": True}
WEB, APP = service_monitor(), [pod("web-0", "10.0.0.1"), service()]
FREE = {"scrapeplan/owner": "unclaimed"}
GENERATED = "web-metrics-752b78"
OURS = {"servicemonitor/shop/web": "us"}


class Stack:
    """A cluster and a state that each run changes as Pulumi would."""

    def __init__(self, *live):
        self.live = {each.ref: each.body for each in live_cluster(*live).objects.values()}
        self.state = StackState()

    def inputs(self, *files, apps=(), sources=(MANAGED, APPS), forbidden=(), blank=(), **settings):
        parsed = Settings.model_validate({"sources": sources, "owner": "us"} | settings)
        layers = {"apps": inventory(*apps), None: None}
        monitors = replace(inventory(*files), blank_files=blank)
        cluster = live_cluster(*(e for e in self.live.values() if e["kind"] not in forbidden))
        cluster = replace(cluster, forbidden=frozenset(forbidden))
        found = [layers.get(each.path, monitors) for each in parsed.sources]
        return reading.overlaid(parsed, found, cluster)

    def up(self, *files, server=None, **options):
        inputs = self.inputs(*files, **options)
        plan = Admission(lambda: server or Server()).make_plan(inputs, self.state)
        assert plan.stop is None
        planned = {each.ref: each.body for each in plan.objects}
        for ref in self.state.objects - planned.keys():
            self.live.pop(ref, None)
        untouched = stacks.foreign(plan) | plan.refused
        self.live |= {k: copy.deepcopy(v) for k, v in planned.items() if k not in untouched}
        self.state = StackState(frozenset(planned) - plan.refs("release"), owner=plan.owner)
        return plan

    @property
    def monitors(self):
        """Each monitor in the cluster, with its owner."""
        return {
            str(ref): body["metadata"].get("labels", {}).get(ownership.OWNER_LABEL)
            for ref, body in self.live.items()
            if ref.kind in ownership.MANAGED_KINDS
        }

    def body(self, name="web"):
        return self.live["ServiceMonitor", "shop", name]


def checks(plan):
    return sorted(each.check for each in plan.findings)


@pytest.fixture
def stack():
    """It manages the monitor `web`."""
    deployed = Stack(*APP)
    deployed.up(WEB)
    return deployed


def test_the_four_kinds_are_applied_as_written_and_nothing_else():
    pods = manifest("monitoring.coreos.com/v1", "PodMonitor", "web", spec={"selector": {}})
    static = {"staticConfigs": [{"targets": ["db:9187"]}]}
    hosts = manifest("monitoring.coreos.com/v1alpha1", "ScrapeConfig", "web", spec=static)
    notes = {"team": "shop", "pulumi.com/waitFor": "condition=Never"}
    web = service_monitor(labels={"a": "b"}, annotations=notes, sampleLimit=None)
    web["metadata"] |= {"uid": "1", "ownerReferences": [{"kind": "Deployment", "name": "gone"}]}
    secret = manifest("v1", "Secret", "web", stringData={"password": "hunter2"})
    files = [web, pods, hosts, probe(staticConfig={"static": ["a"]}), secret, prometheus(), *APP]

    empty = Stack()
    plan = empty.up(*files, monitorLabels={"x": "y"}, endpointDefaults={"interval": "5s"})

    assert [each.ref.kind for each in plan.objects] == list(ownership.MANAGED_KINDS)
    marks = {"scrapeplan/applied-as": "shop/web", "scrapeplan/source": "monitors", "team": "shop"}
    labels = {"a": "b", "scrapeplan/owner": "us"}
    assert empty.body() == service_monitor(labels=labels, annotations=marks)
    assert empty.up(*files).writes == []


def test_without_the_setting_nothing_is_applied():
    assert Stack().up(WEB, sources=[PLAIN]).objects == ()


@rows("source", cluster=CLUSTER, kustomization={"kustomize": "a"}, chart={"helm": "a"})
def test_only_files_can_be_managed(source):
    with pytest.raises(ValidationError) as raised:
        Source.model_validate(source | {"manage": True})
    assert validation.faults(raised.value)[0].message == "manage: is only for a `path` source"


@rows(
    "labels, owner, expected",
    imported=(FREE, "us", []),
    unlabelled=(None, None, ["managed/unlabelled"]),
    another_stacks=({"scrapeplan/owner": "them"}, "them", ["plan/owned-elsewhere"]),
)
def test_a_namesake_is_taken_over_only_if_it_is_free_and_stops_no_one(labels, owner, expected):
    found = Stack(service_monitor(labels=labels))
    plan = found.up(WEB, service_monitor("db"))
    assert found.monitors == {"servicemonitor/shop/web": owner, "servicemonitor/shop/db": "us"}
    assert checks(plan) == expected
    found.up()
    assert found.monitors == ({} if owner == "us" else {"servicemonitor/shop/web": owner})


def test_a_monitor_that_has_lost_its_label_is_forgotten_and_not_deleted(stack):
    del stack.body()["metadata"]["labels"]
    stack.up(WEB)
    stack.up()
    assert stack.monitors == {"servicemonitor/shop/web": None}


def test_an_imported_monitor_waits_for_its_file():
    found = Stack(*APP, service_monitor(labels=FREE))
    inputs = found.inputs(sources=[MANAGED, CLUSTER])
    assert stacks.leftovers(inputs).objects == ()
    assert changes.due(planning.make_plan(inputs), inputs) == {}
    # With no stack, `unclaimed` is the plan's own owner.
    alone = Inputs(Settings.model_validate({"sources": [CLUSTER]}), inputs.cluster, inputs.cluster)
    assert len(analysis.analyse(alone, planning.make_plan(alone)).prediction.targets) == 1


def test_a_copy_under_another_name_is_not_ours(stack):
    copied = copy.deepcopy(stack.body())
    copied["metadata"]["name"] = "copy"
    stack.live |= Stack(copied).live
    assert stacks.leftovers(stack.inputs(WEB)).objects == ()
    assert checks(stack.up(WEB, service_monitor("copy"))) == ["managed/unlabelled"]


@rows("sources", alone=[MANAGED], cluster_first=[CLUSTER, MANAGED], cluster_last=[MANAGED, CLUSTER])
def test_the_file_decides_in_any_order_of_sources(stack, sources):
    stack.up(service_monitor(sampleLimit=5), sources=sources)
    assert stack.body()["spec"]["sampleLimit"] == 5
    # Only Pulumi deletes a hand-written monitor.
    assert stacks.leftovers(stack.inputs(sources=sources)).objects == ()
    stack.up(sources=sources)
    assert stack.monitors == {}


@rows(
    "files, options",
    manage_is_removed=([WEB], {"sources": [PLAIN]}),
    and_the_file_too=([], {"sources": [PLAIN]}),
    the_source_is_removed=([], {"sources": [APPS]}),
    only_the_cluster_is_left=([], {"sources": [CLUSTER]}),
    another_folder_is_managed=([], {"sources": [{"path": "new", "manage": True}]}),
    the_file_moves_to_another_source=([], {"apps": [WEB]}),
    the_namespace_is_released=([WEB], {"release": ["shop"]}),
    the_namespace_leaves_the_stack=([WEB], {"namespaces": ["other"]}),
)
def test_a_monitor_is_given_back(stack, files, options):
    assert stacks.leftovers(stack.inputs(*files, **options)).objects == ()
    assert "managed/given-back" in checks(stack.up(*files, **options))
    assert stack.up(*files, **options).objects == ()
    assert stack.body()["spec"] == WEB["spec"]
    assert (stack.body()["metadata"]["labels"], stack.body()["metadata"]["annotations"]) == (
        FREE,
        {},
    )
    stack.up(WEB)
    assert stack.monitors == OURS


@rows("path", respelt="./monitors/", renamed="new")
def test_a_folder_may_change_its_name(stack, path):
    sources = [{"path": path, "manage": True}]
    assert (checks(stack.up(WEB, sources=sources)), stack.monitors) == ([], OURS)
    stack.up(sources=sources)
    assert stack.monitors == {}


def without_namespace(body):
    return body | {"metadata": {"name": "web", "namespace": "default"}}


MANDATORY = {"policies": {"rules": {"min-interval": "mandatory"}}}


@rows(
    "files, options, expected",
    a_policy=(
        [service_monitor(endpoints=[{"port": "metrics", "interval": "1s"}])],
        MANDATORY,
        "policy/min-interval",
    ),
    the_operator_rejects_it=(
        [service_monitor(endpoints=[{"port": "metrics", "relabelings": [{"regex": "("}]}])],
        {},
        "intent/rejected",
    ),
    a_bad_value=([service_monitor(endpoints=[{"port": 9102}])], {}, "input/refused"),
    a_misplaced_field=([WEB | {"sampleLimit": 5}], {}, "monitor/unknown-field"),
    defined_twice=([WEB, service_monitor(sampleLimit=5)], {}, "input/ambiguous"),
    admission=(
        [service_monitor(sampleLimit=5)],
        {"server": Server(DENIED, "web")},
        "plan/refused",
    ),
    admission_of_a_delete=([], {"server": Server(DENIED, "web")}, "plan/refused"),
    an_emptied_file=([], {"blank": ("web.yaml",)}, "managed/not-deleted"),
    a_mistyped_group=([WEB | {"apiVersion": "monitoring.coreos.co/v1"}], {}, "managed/not-deleted"),
    a_lost_namespace=([without_namespace(WEB)], {"namespaces": ["shop"]}, "managed/not-deleted"),
)
def test_a_broken_monitor_is_held_and_the_others_go_on(stack, files, options, expected):
    before = copy.deepcopy(stack.body())
    plan = stack.up(*files, service_monitor("db"), **options)
    assert {expected, "plan/held"} <= {*checks(plan)}
    assert (stack.body(), stack.body("db")["spec"]) == (before, service_monitor("db")["spec"])


def test_a_held_edit_is_not_predicted(stack):
    edited = service_monitor(endpoints=[{"port": "other", "interval": "1s"}])
    inputs = stack.inputs(edited, **MANDATORY)
    found = analysis.analyse(inputs, planning.make_plan(inputs))
    assert [each.port for each in found.prediction.targets] == [9102]
    assert found.findings[0].check == "policy/min-interval"


@rows(
    "endpoint, options, expected",
    by_a_policy=({"interval": "1s"}, MANDATORY, "managed/not-deleted"),
    by_the_operator=({"relabelings": [{"regex": "("}]}, {}, "managed/not-deleted"),
    by_admission=({}, {"server": Server(DENIED, "new")}, "plan/not-in-cluster"),
)
def test_a_renamed_monitor_stays_while_its_successor_is_held(stack, endpoint, options, expected):
    def renamed(**fields):
        endpoints = [{"port": "metrics"} | fields]
        return service_monitor("new", selector=WEB["spec"]["selector"], endpoints=endpoints)

    assert expected in checks(stack.up(renamed(**endpoint), **options))
    assert stack.monitors == OURS
    stack.up(renamed())
    assert stack.monitors == {"servicemonitor/shop/new": "us"}


class OlderRole(Server):
    def may(self, verb, kind, namespace):
        return kind != "Probe"


@rows(
    "options, expected",
    to_list=({"forbidden": ["Probe"]}, "managed/forbidden"),
    to_write=({"server": OlderRole()}, "plan/refused"),
)
def test_a_missing_right_holds_only_that_kind(options, expected):
    empty = Stack()
    plan = empty.up(WEB, probe(staticConfig={"static": ["a"]}), **options)
    assert (checks(plan), empty.monitors) == ([expected], OURS)


def test_the_guard_counts_deleted_and_hidden_monitors_and_not_those_given_back():
    labels = {"release": "main"}
    files = [service_monitor(f"m{i}", labels=labels) for i in range(8)]
    many = Stack(prometheus(serviceMonitorSelector={"matchLabels": labels}))
    many.up(*files)

    def stop(*kept, **options):
        return (planning.make_plan(many.inputs(*kept, **options)).stop or "").partition("\n")[0]

    stopped = "Stopped by the deletion guard: this run would lose 6 of 8 monitors."
    assert stop(*files[:2]) == stopped
    assert stop(*files[:2], *(service_monitor(f"m{i}") for i in range(2, 8))) == stopped
    assert stop(*files[:3]) == stop(sources=[APPS]) == ""


@rows("sources", files=[MANAGED, APPS], cluster=[CLUSTER, MANAGED])
def test_a_scrape_passes_between_an_annotation_and_a_managed_monitor_in_one_run(sources):
    apps = [deployment(annotations=ASKS), service()]
    both, generated = Stack(*apps), {f"servicemonitor/shop/{GENERATED}": "us"}
    rejected = service_monitor(endpoints=[{"port": "metrics", "relabelings": [{"regex": "("}]}])
    same = service_monitor(endpoints=[{"port": "metrics", "relabelings": SAME_LABELS}])
    steps = [
        ([], {}, generated),
        ([same], {"server": Server(DENIED, "web")}, generated),
        ([rejected], {}, generated),
        ([same], {}, OURS),
        ([WEB], {}, OURS),
        ([rejected], {}, OURS),
        ([service_monitor(endpoints=[{"port": "other"}])], {}, OURS | generated),
        ([WEB], {}, OURS | generated),
        ([same], {}, OURS),
        ([], {}, generated),
    ]
    for files, options, expected in steps:
        both.up(*files, apps=apps, sources=sources, **options)
        assert both.monitors == expected


def test_an_imported_monitor_goes_on_covering_an_annotation():
    found = Stack(deployment(annotations=ASKS), service(), service_monitor(labels=FREE))
    assert found.up(sources=[CLUSTER, MANAGED]).objects == ()


@rows("first", generated="generated", managed="managed")
def test_of_a_managed_and_a_generated_namesake_the_first_keeps_the_name(first):
    apps, rival = [deployment(annotations=ASKS)], service_monitor(GENERATED)
    both = Stack(*apps)
    both.up(apps=apps) if first == "generated" else both.up(rival)
    before = copy.deepcopy(both.live)
    assert "managed/name-taken" in checks(both.up(rival, apps=apps))
    assert both.live == before


def test_ranchers_annotations_go_with_a_managed_monitor():
    web_service, monitor = linked("web")
    plan = Stack(web_service).up(monitor, apps=[web_service])
    assert checks(plan) == []
    assert ([str(e.ref) for e in plan.objects], len(plan.patches)) == ([*OURS], 1)


def test_a_missing_namespace_defers_its_monitor():
    found = Stack(namespace("there"))
    plan = found.up(service_monitor(namespace="there"), service_monitor(namespace="absent"))
    assert (checks(plan), found.monitors) == (["plan/deferred"], {"servicemonitor/there/web": "us"})


@rows(
    "manager, is_stored, is_repaired, fix",
    kubectl_at_the_takeover=("kubectl-edit", False, True, "Run `pulumi up` once more."),
    kubectl_later=("kubectl-edit", True, True, None),
    another_tool=("Terraform", True, True, "Remove it with `kubectl edit`."),
    our_own=("scrapeplan", True, False, None),
)
def test_a_field_that_the_file_lacks(stack, manager, is_stored, is_repaired, fix):
    entry = {"manager": manager, "fieldsV1": {"f:spec": {"f:sampleLimit": {}}}}
    stack.body()["metadata"] |= {"managedFields": [entry], "resourceVersion": "7", "generation": 2}
    stack.body()["spec"]["sampleLimit"] = 5
    plan = planning.make_plan(stack.inputs(WEB), stack.state if is_stored else StackState())
    assert (bool(stacks.repairs(plan)), [e.fix for e in plan.findings]) == (
        is_repaired,
        [fix] * bool(fix),
    )


def test_the_defaults_of_the_crds_are_no_drift():
    def probed(prober, rule, token):
        spec = {"prober": {"url": "blackbox:9115"} | prober, "bearerTokenSecret": token}
        return probe(spec=spec, staticConfig={"static": ["a"], "relabelingConfigs": [rule]})

    rule, token = {"targetLabel": "a", "replacement": "b"}, {"key": ""}
    found = Stack()
    found.up(probed({}, rule, token))
    stored = probed({"path": "/probe"}, rule | {"action": "replace"}, token | {"name": ""})
    found.live["Probe", "shop", "web"]["spec"] = stored["spec"]
    inputs = found.inputs(probed({}, rule, token))
    assert changes.due(planning.make_plan(inputs), inputs) == {}


@rows(
    "files, options",
    manage_is_removed=([WEB], {"sources": [PLAIN]}),
    the_source_is_removed=([], {"sources": [APPS]}),
    its_file_is_emptied=([], {"blank": ("web.yaml",)}),
)
def test_a_monitor_that_has_lost_our_annotations_is_given_back(stack, files, options):
    stack.body()["metadata"]["annotations"] = {"team": "shop"}
    assert stacks.leftovers(stack.inputs(*files, **options)).objects == ()
    assert "managed/given-back" in checks(stack.up(*files, **options))
    stack.up(*files, **options)
    assert stack.body() == service_monitor(labels=FREE, annotations={"team": "shop"})


@rows("layout", own="per-subject", shared="shared")
def test_a_generated_monitor_that_has_lost_our_annotations_is_still_deleted(layout):
    apps = [deployment(annotations=ASKS)]
    found = Stack(*apps)
    for each in found.up(apps=apps, layout=layout).objects:
        if each.ref.kind == "ServiceMonitor":
            found.live[each.ref]["metadata"]["annotations"] = {}
    assert len(found.monitors) == 1
    found.up(apps=[deployment()], layout=layout)
    assert found.monitors == {}
