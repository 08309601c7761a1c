"""Custom workloads through the command line: from files, from a cluster, and one over the other."""

import json
from dataclasses import replace

import pytest

from scrapeplan.inventory import kinds
from scrapeplan.pipeline import planning
from scrapeplan.settings import Settings
from scrapeplan.sources import reading
from scrapeplan.sources.cluster import listing
from scrapeplan.sources.rendering.helm import helm_template
from tests.builders import (
    as_yaml,
    deployment,
    inventory,
    live_cluster,
    manifest,
    monitor_spec,
    plan,
    pod_template,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.custom_workloads import (
    ASK,
    HASH,
    TYPES,
    children,
    custom,
    pod,
    referring,
    revision,
    rollout,
)

every_kind = pytest.mark.parametrize("which", TYPES)
either_role = pytest.mark.parametrize("may_list", [True, False], ids=["listed", "forbidden"])
BY_NAME = [{"name": "metrics", "port": 80, "targetPort": "metrics"}]
BY_HAND = [service(ports=BY_NAME), service_monitor()]
RENAMED = {"http": 9102}
SCRAPE = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
# The names that a cluster has given these subjects since the first release.
NAMES = {
    "rollout": "web-metrics-32f6e5",
    "deployment_config": "web-metrics-fbf477",
    "clone_set": "web-metrics-24e3b9",
    "stateful_set": "web-metrics-679b72",
    "daemon_set": "web-metrics-6b3d08",
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command for its JSON. `cluster` lists live objects, and `base` those of a base."""

    def run(*command, files=None, cluster=None, base=None, may_list=True):
        flags = []
        for side, objects in (("base", base), ("head", files)):
            (tmp_path / side).mkdir(exist_ok=True)
            (tmp_path / side / "app.yaml").write_text(as_yaml(*objects or ()))
        monkeypatch.chdir(tmp_path / "head")
        if cluster is not None:
            live = live_cluster(*cluster)
            if not may_list:
                hidden = frozenset((*kinds.CUSTOM_WORKLOADS, *kinds.ENTRIES))
                live = live.changed(remove=[each.ref for each in live.of_kind(*hidden)])
                live = replace(live, listed=live.listed - hidden, forbidden=hidden)
            monkeypatch.setattr(reading, "connect", lambda *_: None)
            monkeypatch.setattr(reading, "read_cluster", lambda *_: live)
            flags.append("--cluster")
        flags += ["-f", "app.yaml"] * (files is not None) + ["--base", "../base"] * bool(base)
        _, out, err = scrapeplan(capsys, *command, *flags, "-o", "json")
        assert out, err
        return json.loads(out)

    return run


def named(ref):
    return f"{ref['kind']}/{ref['name']}"


def targets(run, **inputs):
    found = run("targets", **inputs)["targets"]
    return sorted((named(each["object"]), each["url"]) for each in found)


def checks(run, **inputs):
    return [each["check"] for each in run("check", **inputs)["findings"]]


def subjects(run, **inputs):
    items = run("render", **inputs)["items"]
    return sorted({each["metadata"]["annotations"]["scrapeplan/subject"] for each in items})


def effects(run, **inputs):
    """The targets that a change loses and gains, and what it leaves unknown."""
    report = run("diff", **inputs)
    found = [
        f"{effect} {named(each['object'])}"
        for effect, key in (("lost", "removed"), ("gained", "added"))
        for each in report["targets"][key]
    ]
    return found + ["unknown"] * len(report["unknown"])


def pod_monitor(**labels):
    spec = {"selector": {"matchLabels": labels}, "podMetricsEndpoints": [{"port": "metrics"}]}
    return manifest("monitoring.coreos.com/v1", "PodMonitor", "web", spec=spec)


@every_kind
@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_files_and_clusters_give_the_same_objects(run, which, layout):
    workload = custom(which, annotations=ASK)
    live, command = [workload, *children(workload)], ("render", "--layout", layout)

    from_files = run(*command, files=[workload])["items"]

    assert (from_files[0]["kind"], from_files[0]["metadata"]["name"]) == ("Service", NAMES[which])
    assert run(*command, cluster=live)["items"] == from_files
    assert run(*command, cluster=live, may_list=False)["items"] == from_files
    assert run(*command, cluster=live, files=[workload])["items"] == from_files
    assert run(*command, cluster=[workload])["items"] == from_files


@every_kind
@either_role
def test_each_pod_is_one_target_of_the_kind_that_it_names(run, which, may_list):
    workload = custom(which, annotations=SCRAPE)
    name, live = f"{workload['kind']}/web", [workload, *children(workload)]

    assert targets(run, files=[workload]) == [(name, None)]
    assert checks(run, files=[workload]) == []
    running = targets(run, files=[workload], cluster=live, may_list=may_list)
    assert running == [(name, "http://10.0.0.1:9102/metrics")]
    explained = run("explain", f"{workload['kind'].lower()}/shop/web", files=[workload])
    assert named(explained["object"]) == name


def owned(body):
    owner = {"apiVersion": "example.com/v1", "kind": "App", "name": "app", "controller": True}
    return body | {"metadata": body["metadata"] | {"ownerReferences": [owner]}}


def annotated(body, annotations):
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


CLONES, ASKING = custom("clone_set"), rollout(annotations=ASK)


@rows(
    "live, expected",
    injected_into_pods=([CLONES, annotated(pod(CLONES), SCRAPE)], ["cloneset/web"]),
    an_aborted_update=([rollout(), *children(ASKING)], ["rollout/web"]),
    under_another_controller=([owned(ASKING), *children(ASKING)], ["rollout/web"]),
    on_the_set_itself=([annotated(CLONES, ASK), pod(CLONES)], ["cloneset/web"]),
    a_template_elsewhere=([referring(), *children(ASKING)], ["rollout/web"]),
)
def test_what_runs_in_a_cluster_counts(run, live, expected):
    assert subjects(run, cluster=live) == expected


def test_a_malformed_one_in_a_cluster_stops_no_run():
    assert listing.as_resource(rollout(replicas="many")).spec == {}


@rows(
    "objects, expected",
    stable_metadata=(
        [rollout(strategy={"canary": {"stableMetadata": {"annotations": ASK}}})],
        ["rollout/web"],
    ),
    a_reference=([deployment("app", ASK), referring(to="app")], ["deployment/app", "rollout/web"]),
    a_spec_on_the_reference=(
        [deployment(), referring("next"), monitor_spec()],
        ["deployment/web", "rollout/next"],
    ),
    which_the_rollout_may_refuse=(
        [deployment(), annotated(referring(), {"scrapeplan/ignore": "true"}), monitor_spec()],
        ["deployment/web"],
    ),
    on_the_referenced_deployment=(
        [annotated(deployment(), ASK), referring()],
        ["deployment/web", "rollout/web"],
    ),
    a_spec=([rollout(), monitor_spec(workloads=["ro/web"])], ["rollout/web"]),
    openshift_3=(
        [custom("deployment_config", annotations=ASK) | {"apiVersion": "v1"}],
        ["deploymentconfig/web"],
    ),
    openkruise_s_rollout=([ASKING | {"apiVersion": "rollouts.kruise.io/v1beta1"}], []),
    namesakes_with_the_same_pods=(
        [custom("daemon_set", annotations=ASK), deployment("web", ASK) | {"kind": "DaemonSet"}],
        ["daemonset/web"],
    ),
    namesakes_with_other_pods=(
        [
            custom("daemon_set", annotations=ASK, labels={"app": "new"}),
            deployment("web", ASK) | {"kind": "DaemonSet"},
        ],
        ["advanceddaemonset/web", "daemonset/web"],
    ),
)
def test_subjects_in_files(run, objects, expected):
    assert subjects(run, files=objects) == expected


def test_namesakes_of_two_groups_are_both_predicted(run):
    objects = [custom("daemon_set"), deployment() | {"kind": "DaemonSet"}, *BY_HAND]
    assert targets(run, files=objects) == [("AdvancedDaemonSet/web", None), ("DaemonSet/web", None)]
    assert checks(run, files=objects) == []


@rows(
    "replicas, scale_down, expected",
    at_zero=(0, "never", ["Rollout/web"]),
    side_by_side=(2, "never", ["Deployment/web", "Rollout/web"]),
    on_success=(2, "onsuccess", ["Rollout/web"]),
    progressively=(2, "progressively", ["Rollout/web"]),
)
def test_a_referenced_deployment(run, replicas, scale_down, expected):
    objects = [deployment("web", ASK, replicas=replicas), referring(scale_down=scale_down)]
    assert targets(run, files=objects) == [(each, None) for each in expected]
    assert checks(run, files=objects) == []


def test_explain_goes_from_a_scaled_down_deployment_to_its_rollout(run):
    found = run("explain", "deploy/web", files=[deployment("web", ASK, replicas=0), referring()])
    assert (named(found["object"]), found["verdict"]) == ("Rollout/web", "predicted")


def test_a_finding_is_at_the_line_of_the_referenced_template(run):
    broken = deployment("app", {"scrapeplan/endpoints": "[{port: gone}]"}, replicas=0)
    lines = as_yaml(broken).splitlines()
    line = next(i for i, text in enumerate(lines, 1) if "gone" in text)
    found = run("check", files=[broken, referring(to="app")])["findings"]
    assert [(named(e["object"]), e["line"]) for e in found] == [
        ("Deployment/app", line),
        ("Rollout/web", line),
    ]


ROLES = {
    "canary": {
        "stableMetadata": {"labels": {"role": "stable"}},
        "canaryMetadata": {"labels": {"role": "canary"}},
    }
}


@rows(
    "objects, count, expected",
    stable_pods=([rollout(strategy=ROLES), pod_monitor(role="stable")], 1, []),
    canary_pods=([rollout(strategy=ROLES), pod_monitor(role="canary")], 0, []),
    neither=([rollout(strategy=ROLES), pod_monitor(role="blue")], 0, ["monitor/no-pods"]),
    one_revision=([rollout(), service(selector={"app": "web", HASH: "a"}), BY_HAND[1]], 0, []),
    template_not_in_the_input=([referring(), *BY_HAND], 0, []),
    openshift_s_label=([custom("deployment_config"), pod_monitor(deploymentconfig="web")], 1, []),
    covered=([rollout(annotations=SCRAPE), *BY_HAND], 1, ["intent/covered"]),
    an_annotated_service=([rollout(), service(annotations=SCRAPE, ports=BY_NAME)], 1, []),
)
def test_selectors(run, objects, count, expected):
    assert (len(targets(run, files=objects)), checks(run, files=objects)) == (count, expected)


@either_role
def test_a_service_stays_on_the_revision_that_argo_gave_it(run, may_list):
    stable, canary = revision(rollout(), "old"), revision(rollout(), "new")
    narrowed = service(ports=BY_NAME, selector={"app": "web", HASH: "old"})
    live = [rollout(), stable, pod(stable, 1), canary, pod(canary, 2), narrowed]
    found = targets(run, files=[rollout(), *BY_HAND], cluster=live, may_list=may_list)
    assert found == [("Rollout/web", "http://10.0.0.1:9102/metrics")]


WEB, OFF = deployment(replicas=2), deployment(replicas=0)
CANARY = rollout("canary", labels={"app": "web"})
LOST = ["lost Deployment/web"]


@rows(
    "base, head, expected",
    converted=([WEB], [rollout()], []),
    converted_back=([rollout()], [WEB], []),
    to_a_clone_set=([WEB], [CLONES], []),
    to_openkruise=([WEB | {"kind": "StatefulSet"}], [custom("stateful_set")], []),
    converted_without_the_port=([WEB], [rollout(ports=RENAMED)], LOST),
    converted_with_no_replicas=([WEB], [rollout(replicas=0)], LOST),
    referenced=([WEB], [OFF, referring("next")], []),
    scaled_down_by_argo=([WEB], [WEB, referring(scale_down="onsuccess")], []),
    beside_it_first=([WEB], [WEB, referring()], ["gained Rollout/web"]),
    scaled_down_later=([WEB, referring()], [OFF, referring()], []),
    deleted_later=([WEB, rollout()], [rollout()], []),
    no_longer_referenced=([OFF, referring("next")], [WEB], []),
    both_at_zero=([WEB], [OFF, referring(replicas=0)], LOST),
    a_canary_is_no_heir=([WEB, CANARY], [CANARY], LOST),
    the_rollout_deleted=([OFF, referring()], [OFF], ["lost Rollout/web"]),
    the_template_loses_the_port=(
        [OFF, referring()],
        [deployment(replicas=0, ports=RENAMED), referring()],
        ["lost Rollout/web"],
    ),
)
@pytest.mark.parametrize("is_live", [False, True], ids=["offline", "live"])
def test_changes(run, base, head, expected, is_live):
    live = [*base, *BY_HAND]
    for n, each in enumerate(base, 1):
        if each["kind"] == "StatefulSet":
            live.append(pod(each, n))
        elif each["spec"].get("replicas") != 0:
            live += children(each, n, of=None if "template" in each["spec"] else base[0])
    cluster = live if is_live else None
    assert effects(run, base=base + BY_HAND, files=head + BY_HAND, cluster=cluster) == expected


@rows(
    "head, expected",
    with_its_annotation=([ASKING], []),
    without_it=([rollout()], LOST),
    referenced=([deployment("web", ASK, replicas=0), referring()], []),
)
def test_a_conversion_under_generated_monitors(run, head, expected):
    assert effects(run, base=[deployment("web", ASK)], files=head) == expected


@every_kind
@either_role
@rows(
    "fields",
    port_renamed={"ports": RENAMED},
    label_removed={"labels": {"tier": "front"}},
    scaled_to_zero={"replicas": 0},
    deleted=None,
)
def test_a_loss_over_a_cluster(run, which, may_list, fields):
    workload = custom(which, labels={"app": "web", "tier": "front"})
    head = [custom(which, **fields)] if fields else []
    found = effects(
        run,
        base=[workload, *BY_HAND],
        files=head + BY_HAND,
        cluster=[workload, *children(workload), *BY_HAND],
        may_list=may_list,
    )
    assert found == [f"lost {workload['kind']}/web"]


def test_a_spec_follows_its_deployment_into_a_rollout(run):
    spec = monitor_spec()
    assert effects(run, base=[WEB, spec], files=[OFF, referring("next"), spec]) == []


def test_a_broken_request_on_the_reference_holds_the_rollout_too():
    def planned(annotations, *live):
        settings = Settings.model_validate({"sources": [{"path": "app.yaml"}], "owner": "a"})
        files = inventory(annotated(OFF, annotations), referring())
        return planning.make_plan(reading.overlaid(settings, [files], live_cluster(*live)))

    ours = planned(ASK).objects
    held = planned({"scrapeplan/endpoints": "["}, *(each.body for each in ours)).refs("hold")
    assert (len(ours), held) == (4, {each.ref for each in ours})


def test_a_rollout_that_only_the_cluster_has_follows_its_deployment(run):
    live = [OFF, referring(), *children(referring(), of=OFF), *BY_HAND]
    head = [deployment(replicas=0, ports=RENAMED)]
    assert effects(run, base=[OFF], files=head, cluster=live) == ["lost Rollout/web"]


def test_deleting_the_referenced_deployment_is_not_green(run):
    found = effects(run, base=[OFF, referring(), *BY_HAND], files=[referring(), *BY_HAND])
    assert found == ["unknown", "unknown"]


def test_a_mistyped_reference_is_told_as_one(run):
    template = deployment("web", ASK, replicas=0)
    report = run("diff", base=[template, referring()], files=[template, referring(to="wbe")])
    assert (report["verdict"], report["targets"]["removed"]) == ("incomplete", [])
    assert "rollout/shop/web changed, and its pods are not predicted" in str(report["unknown"])


def test_removing_an_annotation_from_a_set_that_may_not_be_listed_is_a_loss(run):
    asking = custom("clone_set", annotations=ASK)
    live = [*children(asking), *(each.body for each in plan(asking).objects)]
    found = effects(run, base=[asking], files=[CLONES], cluster=live, may_list=False)
    assert found == ["lost CloneSet/web"]


def test_a_deployments_monitor_stays_until_its_rollout_runs():
    web = deployment("web", ASK)
    live = [web, *children(web), *(each.body for each in plan(web, owner="a").objects)]

    def served(*running):
        planned = plan(ASKING, cluster=[*live, *running], owner="a").objects
        return sorted({each.annotations["scrapeplan/subject"] for each in planned})

    assert served() == ["deployment/web", "rollout/web"]
    assert served(*children(ASKING, 2)) == ["rollout/web"]


def knative(annotations):
    template = pod_template({}, annotations)
    return manifest("serving.knative.dev/v1", "Service", "web", spec={"template": template})


def other(**spec):
    return manifest("example.com/v1", "Database", "web", spec=spec)


@rows(
    "body, is_named",
    knative=(knative(SCRAPE), True),
    our_own_key=(knative(ASK), True),
    broken=(knative({"scrapeplan/endpoints": "["}), True),
    nested=(other(db={"template": {"pod": {"metadata": {"annotations": SCRAPE}}}}), True),
    in_a_list=(other(sets=[{"podTemplate": {"metadata": {"annotations": SCRAPE}}}]), True),
    pod_annotations=(other(podAnnotations=SCRAPE), True),
    pod_metadata=(other(podMetadata={"annotations": SCRAPE}), True),
    switched_off=(knative({"prometheus.io/scrape": "false"}), False),
    ignored=(knative(SCRAPE | {"scrapeplan/ignore": "true"}), False),
    no_request=(knative({"team": "a"}), False),
    of_a_service=(other(serviceTemplate={"metadata": {"annotations": SCRAPE}}), False),
    a_charts_values=(other(values={"podAnnotations": SCRAPE}), False),
)
def test_any_other_kind_is_named(run, body, is_named):
    found = run("check", files=[body])["findings"]
    expected = [("intent/not-predicted", f"{body['kind']}/web")] * is_named
    assert [(each["check"], named(each["object"])) for each in found] == expected


def test_reserved_ordinals(run):
    workload = custom("stateful_set", replicas=3, reserveOrdinals=[0, "2-3"])
    counts = [
        len(targets(run, files=[workload, pod_monitor(**{"apps.kubernetes.io/pod-index": n})]))
        for n in "01"
    ]
    assert counts == [0, 1]


def test_charts_are_not_told_that_these_kinds_are_served():
    groups = {kinds.group_of(version) for version, _, _ in TYPES.values()}
    assert not [each for each in helm_template.API_VERSIONS if each.partition("/")[0] in groups]
