from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, rows, service, service_monitor
from tests.checks.worlds import ASKS, analysed, pod, pod_monitor

META = "__meta_kubernetes_"
NODE = f"{META}pod_node_name"


def rule(action, source, regex, **fields):
    return {"action": action, "sourceLabels": [source], "regex": regex, **fields}


def gaps(workload, rules):
    endpoints = [{"port": "metrics", "relabelings": rules}]
    both = (service_monitor(endpoints=endpoints), pod_monitor(podMetricsEndpoints=endpoints))
    return [len(each.gaps) for each in predict(inventory(workload, service(), *both)).outcomes]


@rows(
    "rules, is_unknown",
    drops_the_stand_in=([rule("keep", NODE, "pool-a-.*")], True),
    keeps_the_stand_in=([rule("drop", NODE, "pool-a-.*")], True),
    pod_name=([rule("keep", f"{META}pod_name", "other-1")], True),
    the_operators_copy=([rule("drop", "pod", ".*-0")], True),
    address=([rule("drop", "__address__", r"10\..*")], True),
    node_label_not_attached=([rule("drop", f"{META}node_label_spot", "true")], False),
    through_a_copy=([rule("replace", NODE, "(.*)", targetLabel="n"), rule("drop", "n", "a")], True),
    through_a_hash=(
        [rule("hashmod", "__address__", "", targetLabel="h", modulus=2), rule("keep", "h", "0")],
        True,
    ),
    through_a_labelmap=(
        [{"action": "labelmap", "regex": f"{META}pod_(.+)"}, rule("drop", "node_name", "a")],
        True,
    ),
    only_a_label=([rule("replace", NODE, "(.*)", targetLabel="node")], False),
    only_the_port=([rule("keep", "__address__", ".+:9102")], False),
    any_value=([rule("keep", f"{META}pod_ip", ".+")], False),
    a_known_label=([rule("drop", f"{META}pod_label_app", "db")], False),
    overwritten=([{"targetLabel": "pod", "replacement": "a"}, rule("keep", "pod", "a")], False),
)
def test_a_rule_that_manifests_cannot_decide_leaves_a_gap(rules, is_unknown):
    assert gaps(deployment(), rules) == [is_unknown] * 2


def test_a_running_pod_leaves_none():
    assert gaps(pod(nodeName="a"), [rule("drop", NODE, "b")]) == [0, 0]


def test_a_pod_in_the_files_has_its_name():
    unborn = {key: value for key, value in pod().items() if key != "status"}
    assert gaps(unborn, [rule("keep", f"{META}pod_name", "web-1")]) == [0, 0]


@rows("layout", own="per-subject", shared="shared")
def test_our_own_rules_leave_none(layout):
    unborn = {key: value for key, value in pod().items() if key != "status"}
    unborn["metadata"]["annotations"] = ASKS
    found = analysed(unborn, deployment(annotations=ASKS), layout=layout).prediction
    assert (len(found.targets), found.unpredicted) == (2, ())
