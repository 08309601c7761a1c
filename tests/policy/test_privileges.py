"""What an annotation may do by default, and what each privilege adds."""

import json

from scrapeplan.plan.desired import drafts
from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, manifest, monitor_spec, plan, rows, service
from tests.conformance.objects import rule

META = "__meta_kubernetes_"
TOKEN = {"name": "auth", "key": "token"}
OWN_NAMESPACE = rule("replace", targetLabel="namespace", replacement="shop")
RESTORED = rule("replace", f"{META}namespace", targetLabel="namespace")
POD_LABELS = rule("labelmap", regex=f"{META}pod_label_(.+)")
PROBER = {"url": "blackbox:9115"}


def asking(**fields):
    return {"scrapeplan/endpoints": json.dumps([{"port": 9102} | fields])}


def relabelled(*relabelings):
    return deployment(annotations=asking(relabelings=relabelings))


def sets(label, value):
    return rule("replace", targetLabel=label, replacement=value)


def address(source, regex, replacement="$1:9200"):
    return rule("replace", source, regex=regex, targetLabel="__address__", replacement=replacement)


def entry(**fields):
    spec = {"address": "192.0.2.1"}
    version = "networking.istio.io/v1beta1"
    return manifest(version, "WorkloadEntry", "vm", annotations=asking(**fields), spec=spec)


def errors(result):
    return [
        finding.message.removeprefix("the annotation reaches past its own pods: ")
        for finding in result.findings
        if finding.severity == "error"
    ]


def monitors(result):
    return [resource for resource in result.objects if resource.ref.kind in MONITORS]


def changes_namespace(where):
    return "namespaceLabel", f"{where} can change the label namespace"


def reroutes(index, label="__address__"):
    return "otherHosts", f"relabelings[{index}] can set {label}, and so send the scrape elsewhere"


def reads(field):
    return "prometheusFiles", f"{field} reads one of Prometheus's own files"


MONITORS = ("Probe", "ServiceMonitor")
FIRST, FIRST_METRIC = changes_namespace("relabelings[0]"), changes_namespace("metricRelabelings[0]")


@rows(
    "subject, privilege, problem",
    another_namespace=(relabelled(sets("namespace", "payments")), *FIRST),
    computed_name=(relabelled(sets("name$1", "payments")), *FIRST),
    lower_case=(relabelled(rule("lowercase", "pod", targetLabel="namespace")), *FIRST),
    dropped=(relabelled(rule("labeldrop", regex="name.*")), *FIRST),
    not_kept=(relabelled(rule("labelkeep", regex="__.*|job")), *FIRST),
    mapped=(relabelled(rule("labelmap", regex="pod", replacement="namespace")), *FIRST),
    changed_after_it_is_restored=(
        relabelled(RESTORED, sets("namespace", "payments")),
        *changes_namespace("relabelings[1]"),
    ),
    restored_from_a_forged_label=(
        relabelled(sets(f"{META}namespace", "payments"), RESTORED),
        *changes_namespace("relabelings[1]"),
    ),
    restored_from_a_dropped_label=(
        relabelled(rule("labeldrop", regex="__meta_.*"), RESTORED),
        *changes_namespace("relabelings[1]"),
    ),
    pod_label_named_namespace=(
        deployment(annotations=asking(relabelings=[POD_LABELS]), labels={"namespace": "payments"}),
        *FIRST,
    ),
    metric_relabeling=(
        deployment(annotations=asking(metricRelabelings=[sets("namespace", "payments")])),
        *FIRST_METRIC,
    ),
    metric_labelmap=(
        deployment(annotations=asking(metricRelabelings=[rule("labelmap", regex="exported_(.+)")])),
        *FIRST_METRIC,
    ),
    metric_relabeling_has_no_meta_labels=(
        deployment(annotations=asking(metricRelabelings=[RESTORED])),
        *FIRST_METRIC,
    ),
    honor_labels=(
        service(annotations=asking(honorLabels=True)),
        "namespaceLabel",
        "honorLabels lets the scraped series name their own namespace",
    ),
    fixed_address=(relabelled(sets("__address__", "db.payments.invalid:9187")), *reroutes(0)),
    node_address=(relabelled(address(f"{META}pod_host_ip", "(.+)")), *reroutes(0)),
    shortened_address=(relabelled(address("__address__", r"(.+)\d:\d+")), *reroutes(0)),
    forged_pod_ip=(
        relabelled(sets(f"{META}pod_ip", "192.0.2.1"), address(f"{META}pod_ip", "(.+)")),
        *reroutes(1),
    ),
    forged_pod_label=(
        relabelled(sets(f"{META}pod_label___address__", "a.invalid"), POD_LABELS, OWN_NAMESPACE),
        *reroutes(1),
    ),
    host_in_the_scheme=(
        relabelled(sets("__scheme__", "http://a.invalid/?")),
        *reroutes(0, "__scheme__"),
    ),
    socket=(relabelled(sets("__unix_socket__", "/made-up")), *reroutes(0, "__unix_socket__")),
    proxy=(
        deployment(annotations=asking(proxyUrl="http://proxy.invalid")),
        "otherHosts",
        "proxyUrl has Prometheus connect to another host",
    ),
    probe_of_an_alias=(
        service(
            annotations={"prometheus.io/probe": "true"},
            type="ExternalName",
            externalName="a.invalid",
        ),
        "otherHosts",
        "the Service is of type ExternalName, so the probe goes to any host that it names",
    ),
    token_file=(deployment(annotations=asking(bearerTokenFile="/t")), *reads("bearerTokenFile")),
    ca_file=(deployment(annotations=asking(tlsConfig={"caFile": "/ca"})), *reads("caFile")),
    variable_in_a_parameter=(
        service(annotations={"prometheus.io/scrape": "true", "prometheus.io/param_a": "$(KEY)"}),
        "prometheusFiles",
        "$(KEY) is filled in from the environment of Prometheus's pod",
    ),
    secret_for_a_machine=(
        entry(authorization={"credentials": TOKEN}),
        "secrets",
        "authorization sends a Secret to addresses that need not be pods",
    ),
    secret_for_a_service_without_pods=(
        service(annotations=asking(bearerTokenSecret=TOKEN), selector={}),
        "secrets",
        "bearerTokenSecret sends a Secret to addresses that need not be pods",
    ),
)
def test_an_annotation_that_reaches_too_far_needs_its_privilege(subject, privilege, problem):
    def outcome(**privileges):
        result = plan(subject, prober=PROBER, annotationPrivileges=privileges)
        return errors(result), len(monitors(result))

    others = {"namespaceLabel", "otherHosts", "prometheusFiles", "secrets"} - {privilege}
    assert outcome() == ([problem], 0)
    assert outcome(**{name: ["*"] for name in others}, **{privilege: ["other"]}) == ([problem], 0)
    assert outcome(**{privilege: ["shop"]}) == outcome(**{privilege: ["*"]}) == ([], 1)


@rows(
    "fields",
    fixed_labels={"relabelings": [sets("job", "cart"), sets("instance", "a"), sets("team", "a")]},
    dropped_series={"metricRelabelings": [rule("drop", "__name__", regex="go_.*")]},
    dropped_labels={"metricRelabelings": [rule("labeldrop", regex="id|uid")]},
    filter_on_the_namespace={"relabelings": [rule("keepequal", "a", targetLabel="namespace")]},
    pod_labels_and_then_the_namespace={"relabelings": [POD_LABELS, RESTORED]},
    some_pod_labels={"relabelings": [rule("labelmap", regex=f"{META}pod_label_(team|tier)")]},
    prefixed_names={"relabelings": [POD_LABELS | {"replacement": "label_$1"}]},
    another_port={"relabelings": [address("__address__", r"([^:]+)(?::\d+)?")]},
    another_port_of_the_pod_ip={"relabelings": [address(f"{META}pod_ip", "(.*)", "${1}:9200")]},
    path_and_scheme={"relabelings": [sets("__metrics_path__", "/m"), sets("__scheme__", "https")]},
    secret_for_its_own_pods={"authorization": {"credentials": TOKEN}},
    honor_labels_but_for_the_namespace={"honorLabels": True, "metricRelabelings": [OWN_NAMESPACE]},
)
def test_an_ordinary_annotation_gives_the_same_objects_as_a_privileged_one(fields):
    subject = deployment(annotations=asking(**fields))
    everything = {"namespaceLabel": ["*"], "otherHosts": ["*"]}
    result = plan(subject)
    assert (errors(result), len(monitors(result))) == ([], 1)
    assert result.objects == plan(subject, annotationPrivileges=everything).objects


def test_mapped_pod_labels_cannot_replace_the_namespace():
    (monitor,) = monitors(plan(relabelled(POD_LABELS)))
    assert monitor.spec["endpoints"][0]["relabelings"][-2:] == [POD_LABELS, OWN_NAMESPACE]


def test_specs_and_the_stacks_own_rules_are_not_confined():
    fields = {"honorLabels": True, "relabelings": [sets("namespace", "payments")]}
    result = plan(
        deployment("by-spec"),
        monitor_spec("by-spec", endpoints=[{"port": 9102, "bearerTokenFile": "/t"} | fields]),
        deployment("by-chart", {"prometheus.io/scrape": "true"}),
        deployment("by-us", asking()),
        endpointDefaults=fields,
        annotationJobs={"pods": fields},
    )
    assert (errors(result), len(monitors(result))) == ([], 3)


def test_the_stack_can_turn_off_the_honor_labels_of_a_convention():
    subject = deployment(annotations={"prometheus.io/scrape": "true"})
    (monitor,) = monitors(plan(subject, endpointDefaults={"honorLabels": False}))
    assert monitor.spec["endpoints"][0]["honorLabels"] is False


def test_a_service_that_poses_as_a_member_of_a_shared_monitor_stays_on_its_pods():
    member, monitor = plan(deployment(annotations=asking()), layout="shared").objects
    forged = {
        "label.namespace": "payments",
        "label.__tmp_scrapeplan_namespace": "payments",
        "label.team": "cart",
        "scheme": "http://a.invalid/?",
    }
    annotations = {f"{monitor.ref.name}.scrapeplan/0.{key}": text for key, text in forged.items()}
    posing = drafts.with_annotations(member, annotations)
    (target,) = predict(inventory(deployment(), posing.body, monitor.body)).targets
    labels = target.labels
    assert (target.scheme, labels["namespace"], labels["team"]) == ("http", "shop", "cart")


def test_objects_that_exist_are_held_whatever_is_silenced():
    subject = relabelled(sets("namespace", "payments"))
    before = plan(subject, owner="prod", annotationPrivileges={"namespaceLabel": ["shop"]})
    live = [resource.body for resource in before.objects]
    after = plan(subject, cluster=live, owner="prod", checks={"annotation/not-allowed": "ignore"})
    assert [change.action for change in after.changes] == ["hold", "hold"]
    assert (after.writes, after.stop) == ([], None)
