from tests.builders import deployment, manifest, rows
from tests.rules.worlds import OPERATOR, analysed, app, by_name, server

META = "__meta_kubernetes_"
SLICES = server(serviceDiscoveryRole="EndpointSlice")


def copy(source, target="a"):
    return {"sourceLabels": [source], "targetLabel": target}


def pod_monitor(**endpoint):
    spec = {"selector": {}, "podMetricsEndpoints": [{"port": "metrics"} | endpoint]}
    return [deployment(), manifest(OPERATOR, "PodMonitor", "web", spec=spec)]


def fixes(*objects):
    findings = analysed(*objects).findings
    return [
        (e.check.removeprefix("relabeling/"), e.fix) for e in findings if "relabeling/" in e.check
    ]


def write(label):
    return f"Write `sourceLabels: [{label}]`."


@rows(
    "objects, fix",
    meta_after_the_scrape=(
        app(metricRelabelings=[copy(f"{META}pod_label_app")]),
        f"Move it to relabelings: `relabelings: [{{sourceLabels: [{META}pod_label_app], "
        "targetLabel: a}]`.",
    ),
    meta_that_is_a_target_label=(app(metricRelabelings=[copy(f"{META}pod_name")]), write("pod")),
    address_after_the_scrape=(app(metricRelabelings=[copy("__address__")]), write("instance")),
    labelmap_after_the_scrape=(
        app(metricRelabelings=[{"action": "labelmap", "regex": f"{META}pod_label_(.+)"}]),
        f"Move it to relabelings: `relabelings: [{{action: labelmap, "
        f'regex: "{META}pod_label_(.+)"}}]`.',
    ),
    name_before_the_scrape=(
        app(relabelings=[by_name("drop", "go_.*")]),
        "Move the item to metricRelabelings.",
    ),
    node_label=(
        app(relabelings=[copy(f"{META}node_label_zone")]),
        "Add `attachMetadata: {node: true}` to the monitor's spec.",
    ),
    node_name=(app(relabelings=[copy(f"{META}node_name")]), write(f"{META}pod_node_name")),
    endpoints_under_slices=(
        [SLICES, *app(relabelings=[copy(f"{META}endpoint_port_name")])],
        write(f"{META}endpointslice_port_name"),
    ),
    slices_under_endpoints=(
        [server(), *app(relabelings=[copy(f"{META}endpointslice_endpoint_node_name")])],
        write(f"{META}endpoint_node_name"),
    ),
    service_in_a_pod_monitor=(
        pod_monitor(relabelings=[copy(f"{META}service_label_app")]),
        write(f"{META}pod_label_app"),
    ),
    service_role=(
        app(relabelings=[copy(f"{META}service_port_name")]),
        write(f"{META}endpoint_port_name"),
    ),
    dots_and_slashes=(
        app(relabelings=[copy(f"{META}pod_label_app.kubernetes.io/part-of")]),
        write(f"{META}pod_label_app_kubernetes_io_part_of"),
    ),
    another_discovery=(
        app(relabelings=[copy("__meta_ec2_instance_id")]),
        f"Use a label that starts with {META}, or remove the item.",
    ),
    labelmap_of_another_discovery=(
        app(relabelings=[{"action": "labelmap", "regex": "__meta_ec2_tag_(.+)"}]),
        f"Use a label that starts with {META}, or remove the item.",
    ),
    misspelt_prefix=(app(relabelings=[copy("__meta_kubernets_pod_ip")]), write(f"{META}pod_ip")),
    misspelt=(app(relabelings=[copy(f"{META}pod_nodename")]), write(f"{META}pod_node_name")),
)
def test_a_source_label_that_cannot_exist(objects, fix):
    assert fixes(*objects) == [("no-source-label", fix)]


@rows(
    "objects",
    right=app(relabelings=[copy(f"{META}pod_node_name"), copy("__address__")]),
    written_before=app(metricRelabelings=[copy("a", "__tmp"), copy("__tmp", "b")]),
    role_unknown=app(relabelings=[copy(f"{META}endpointslice_port_name")]),
    for_either_role=[
        SLICES,
        *app(
            relabelings=[copy(f"{META}endpoint_port_name"), copy(f"{META}endpointslice_port_name")]
        ),
    ],
    dotted_label_of_the_exporter=app(metricRelabelings=[copy("http.method")]),
    keeps_that_overlap=app(metricRelabelings=[by_name("keep", "a_.*"), by_name("keep", "a_b|c")]),
    keeps_around_a_rename=app(
        metricRelabelings=[by_name("keep", "a"), copy("b", "__name__"), by_name("keep", "c")]
    ),
    pod_is_left=app(replicas=2, metricRelabelings=[{"action": "labeldrop", "regex": "instance"}]),
    one_pod=app(metricRelabelings=[{"action": "labeldrop", "regex": "instance|pod"}]),
    copied_first=app(
        replicas=2,
        metricRelabelings=[copy("pod"), {"action": "labeldrop", "regex": "instance|pod"}],
    ),
)
def test_a_relabeling_that_works(objects):
    assert fixes(*objects) == []


def test_keeps_that_exclude_each_other():
    both = [by_name("keep", "http_.*"), by_name("keep", "go_(a|b)")]
    line = '{action: keep, sourceLabels: [__name__], regex: "http_.*|go_(a|b)"}'
    assert fixes(*app(metricRelabelings=both)) == [
        ("exclusive-keeps", f"Merge them into one item: `{line}`.")
    ]


@rows(
    "relabeling, fix",
    labeldrop=({"action": "labeldrop", "regex": "(instance|pod)"}, "`regex: pod`"),
    labelkeep=(
        {"action": "labelkeep", "regex": "__name__|job"},
        '`regex: "__name__|job|instance"`',
    ),
)
def test_series_that_collide(relabeling, fix):
    found = fixes(*app(replicas=2, metricRelabelings=[relabeling]))
    assert found == [("series-collide", f"Keep instance: write {fix}.")]
