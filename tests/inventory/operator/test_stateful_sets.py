"""The pods of servers and Alertmanagers. tests/mutations holds them against the real operator."""

from scrapeplan.targets.engine import predict
from tests.builders import inventory, live_cluster, manifest, prometheus, rows

OPERATOR = "monitoring.coreos.com/v1"
SIDECAR = {"name": "proxy", "ports": [{"name": "https", "containerPort": 8443}]}


def alertmanager(**spec):
    return manifest(OPERATOR, "Alertmanager", "main", spec=spec)


def pod_monitor(**labels):
    spec = {"selector": {"matchLabels": labels}, "podMetricsEndpoints": [{}]}
    return manifest(OPERATOR, "PodMonitor", "all", spec=spec)


def ports(known):
    return {(each.labels["container"], each.port) for each in predict(known).targets}


RELOADERS = {("config-reloader", 8080), ("init-config-reloader", 8081)}


@rows(
    ("resource", "labels", "expected"),
    server=(
        prometheus(namespace="shop"),
        {"prometheus": "main"},
        {("prometheus", 9090), *RELOADERS},
    ),
    labels_and_a_sidecar_from_the_spec=(
        alertmanager(podMetadata={"labels": {"team": "core"}}, containers=[SIDECAR]),
        {"team": "core", "alertmanager": "main"},
        {("alertmanager", 9093), ("alertmanager", 9094), ("proxy", 8443), *RELOADERS},
    ),
    the_operators_labels_win=(
        alertmanager(podMetadata={"labels": {"alertmanager": "other"}}),
        {"alertmanager": "other"},
        set(),
    ),
    scaled_to_zero=(alertmanager(replicas=0), {}, set()),
)
def test_targets(resource, labels, expected):
    assert ports(inventory(resource, pod_monitor(**labels))) == expected


def test_a_cluster_shows_which_pods_there_are():
    assert ports(live_cluster(prometheus(namespace="shop"), pod_monitor())) == set()


def test_no_value_of_an_alertmanagers_environment_is_kept():
    container = SIDECAR | {"env": [{"name": "PASSWORD", "value": "hunter2"}]}

    (kept,) = inventory(alertmanager(containers=[container], externalUrl="hunter2")).custom

    assert kept.spec == {"containers": [SIDECAR]}
