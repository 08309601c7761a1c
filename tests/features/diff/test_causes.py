import json

from scrapeplan.intents.conventions import CONVENTIONS
from tests.builders import (
    as_yaml,
    deployment,
    monitor_spec,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.features.diff.comparing import ASK, compare, pod

WEB = [deployment(), service(), service_monitor()]
KPS = {"matchLabels": {"release": "kps"}}
PODS = [pod("web-0", "10.0.0.1"), pod("web-1", "10.0.0.2")]
DROP = '[{"action": "drop", "regex": "web-1", "sourceLabels": ["pod"]}]'
MAIN = "prometheus/monitoring/main"


def endpoint(**fields):
    return service_monitor(endpoints=[{"port": "metrics"} | fields])


@rows(
    "before, after, expected",
    port_renamed_under_a_spec=(
        [
            deployment(ports={"http": 80, "metrics": 9102}),
            monitor_spec(endpoints=[{"port": "metrics"}]),
        ],
        [
            deployment(ports={"web": 80, "prom": 9102}),
            monitor_spec(endpoints=[{"port": "metrics"}]),
        ],
        [("lost", 1, ['port "metrics" was renamed "prom"'])],
    ),
    service_port_renamed=(
        WEB,
        [deployment(), service(ports=[{"name": "m", "port": 80, "targetPort": 9102}]), WEB[2]],
        [("lost", 1, ['port "metrics" of service/shop/web was renamed "m"'])],
    ),
    service_relabelled=(
        WEB,
        [deployment(), service(labels={"app": "www"}), service_monitor()],
        [("lost", 1, ['the label app of service/shop/web changed from "web" to "www"'])],
    ),
    workload_deleted=(WEB, WEB[1:], [("lost", 1, ["deployment/shop/web was deleted"])]),
    monitor_deleted=(WEB, WEB[:2], [("lost", 1, ["servicemonitor/shop/web was deleted"])]),
    spec_deleted=(
        [deployment(), monitor_spec()],
        [deployment()],
        [("lost", 1, ["monitor/shop/web was deleted"])],
    ),
    annotation_added=(
        [deployment()],
        [deployment(annotations=ASK)],
        [("gained", 1, ['the annotation scrapeplan/endpoints ("[{port: 9102}]") was added'])],
    ),
    spec_edited=(
        [deployment(), monitor_spec()],
        [deployment(), monitor_spec(job="shop")],
        [("changed", 1, ['spec.job of monitor/shop/web ("shop") was added'])],
    ),
    server_narrowed=(
        [*WEB, prometheus()],
        [*WEB, prometheus(serviceMonitorSelector=KPS, podMonitorSelector=KPS)],
        [
            (
                "lost",
                1,
                [
                    f"spec.serviceMonitorSelector.matchLabels of {MAIN} "
                    '({"release": "kps"}) was added',
                    f"{MAIN} no longer selects servicemonitor/shop/web",
                ],
            )
        ],
    ),
    server_interval=(
        [*WEB, prometheus()],
        [*WEB, prometheus(scrapeInterval="1m")],
        [("changed", 1, [f'spec.scrapeInterval of {MAIN} ("1m") was added'])],
    ),
    last_server_deleted=([*WEB, prometheus()], WEB, [("lost", 1, [f"{MAIN} was deleted"])]),
    one_of_two_servers_deleted=(
        [*WEB, prometheus(), prometheus("spare")],
        [*WEB, prometheus("spare")],
        [("lost", 1, [f"{MAIN} was deleted"])],
    ),
    some_pods_dropped=(
        [*PODS, *WEB[1:]],
        [*PODS, service(), endpoint(relabelings=json.loads(DROP))],
        [
            (
                "lost",
                1,
                [f"spec.endpoints[0].relabelings of servicemonitor/shop/web ({DROP}) was added"],
            )
        ],
    ),
    rollout=([*PODS, *WEB[1:]], [pod("web-7", "10.0.9.9"), *WEB[1:]], []),
    rollout_and_new_interval=(
        [PODS[0], *WEB[1:]],
        [pod("web-7", "10.0.9.9"), service(), endpoint(interval="1m")],
        [
            (
                "changed",
                1,
                ['spec.endpoints[0].interval of servicemonitor/shop/web ("1m") was added'],
            )
        ],
    ),
    server_renamed=(
        [*WEB, prometheus()],
        [*WEB, prometheus("next")],
        [("changed", 1, [f"{MAIN} was renamed next"])],
    ),
    server_moved=(
        [*WEB, prometheus()],
        [*WEB, prometheus(namespace="obs")],
        [("changed", 1, [f"{MAIN} moved to the namespace obs"])],
    ),
    server_renamed_with_a_new_selector=(
        [*WEB, prometheus()],
        [*WEB, prometheus("next", serviceMonitorSelector=KPS)],
        [
            (
                "lost",
                1,
                [
                    "spec.serviceMonitorSelector.matchLabels of prometheus/monitoring/next "
                    '({"release": "kps"}) was added',
                    f"{MAIN} no longer selects servicemonitor/shop/web",
                ],
            )
        ],
    ),
    monitor_renamed=(
        WEB,
        [*WEB[:2], service_monitor("new", selector={"matchLabels": {"app": "web"}})],
        [],
    ),
    broken_annotation_is_held=(
        [deployment(annotations=ASK)],
        [deployment(annotations={"scrapeplan/endpoints": "[{"})],
        [],
    ),
    broken_annotation_keeps_its_label_patch=(
        [deployment(), service(annotations=ASK)],
        [deployment(), service(annotations={"scrapeplan/endpoints": "[{"})],
        [],
    ),
)
def test_targets_and_their_causes(before, after, expected):
    impacts = compare(before, after, attach="label").impacts
    assert [(e.effect, len(e.changes), [c.text for c in e.causes]) for e in impacts] == expected


def test_a_rejected_monitor_is_the_cause():
    (impact,) = compare(WEB, [*WEB[:2], endpoint(interval="5s", scrapeTimeout="9s")]).impacts
    (cause,) = impact.causes
    assert cause.text.startswith("the operator rejects servicemonitor/shop/web: ")
    assert (impact.effect, cause.location.file) == ("lost", "app.yaml")


def test_a_second_scrape_of_a_target_is_a_change():
    twin = service_monitor("twin", selector={"matchLabels": {"app": "web"}})
    (impact,) = compare(WEB, [*WEB, twin]).impacts
    assert [each.differences for each in impact.changes] == [(("scrapes", "1", "2", False),)]


def line_of(text, objects):
    return next(i for i, line in enumerate(as_yaml(*objects).splitlines(), 1) if text in line)


GRAFANA = {"k8s.grafana.com/scrape": "true"}
PROMETHEUS_IO = {"prometheus.io/scrape": "true"}


@rows(
    "before, after, written, expected",
    pod_target_labels_of_a_server=(
        [*WEB, prometheus()],
        [*WEB, prometheus(podTargetLabels=["app"])],
        "podTargetLabels",
        f'spec.podTargetLabels of {MAIN} (["app"]) was added',
    ),
    grafana_annotation=(
        [deployment(annotations=GRAFANA)],
        [deployment(annotations=GRAFANA | {"k8s.grafana.com/job": "shop"})],
        "k8s.grafana.com/job",
        'the annotation k8s.grafana.com/job ("shop") was added',
    ),
    prometheus_io_in_another_spelling=(
        [deployment(annotations=PROMETHEUS_IO)],
        [deployment(annotations=PROMETHEUS_IO | {"prometheus_io_scheme": "https"})],
        "prometheus_io_scheme",
        'the annotation prometheus_io_scheme ("https") was added',
    ),
    an_annotation_that_nothing_reads_is_no_cause=(
        [deployment(annotations=ASK)],
        [deployment(annotations=ASK | {"scrapeplan/ignore": "true", "field.cattle.io/note": "a"})],
        "scrapeplan/ignore",
        'the annotation scrapeplan/ignore ("true") was added',
    ),
)
def test_a_cause_has_its_file_and_line(before, after, written, expected):
    (impact,) = compare(before, after, conventions=[each.name for each in CONVENTIONS]).impacts
    location = ("app.yaml", line_of(written, after))
    assert [(each.text, each.location) for each in impact.causes] == [(expected, location)]


def test_a_refused_object_is_not_said_to_be_deleted():
    report = compare([*WEB, prometheus()], [*WEB, prometheus(replicas="2")])
    (impact,) = report.impacts
    assert [each.text.partition(":")[0] for each in impact.causes] == [
        f"the API server would refuse {MAIN}"
    ]
    assert report.objects == ()
