from tests.builders import deployment, manifest, namespace, plan, pod_template, rows
from tests.features.migrate.old_jobs import ASKS, MERGED, META, job

MESH = namespace(labels={"istio-injection": "enabled"})
WEB = deployment(annotations=ASKS)
AGENT, OWN = (15020, "/stats/prometheus"), (9102, "/metrics")


def labelled(**labels):
    return deployment(annotations=ASKS, labels={"app": "web"} | labels)


def istiod(tag):
    found = deployment("istiod", namespace="istio-system")
    found["spec"]["template"]["spec"]["containers"][0]["image"] = f"docker.io/istio/pilot:{tag}"
    return found


CAPITALISED = labelled(**{"sidecar.istio.io/inject": "False"})


def pod(number, annotations):
    template = pod_template({"app": "web", "pod-template-hash": "abc"}, annotations)
    status = {"phase": "Running", "podIP": f"10.0.0.{number}"}
    found = manifest("v1", "Pod", f"web-abc-{number}", spec=template["spec"], status=status)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "controller": True}
    found["metadata"] |= template["metadata"] | {"ownerReferences": [owner]}
    return found


@rows(
    ("objects", "setting", "scraped"),
    no_mesh=([WEB], "auto", [OWN]),
    namespace=([MESH, WEB], "auto", [AGENT]),
    revision=([namespace(labels={"istio.io/rev": "a"}), WEB], "auto", [AGENT]),
    not_annotated=([MESH, deployment()], "auto", [AGENT]),
    opted_in=([labelled(**{"sidecar.istio.io/inject": "true"})], "auto", [AGENT]),
    opted_out=([MESH, labelled(**{"sidecar.istio.io/inject": "false"})], "auto", [OWN]),
    only_false_opts_out=([MESH, CAPITALISED], "auto", [AGENT]),
    from_istio_1_27=([MESH, CAPITALISED, istiod("1.27.0")], "auto", [AGENT]),
    before_istio_1_27=([MESH, CAPITALISED, istiod("1.26.3-distroless")], "auto", [OWN]),
    no_scrape=([MESH, deployment(annotations={"prometheus.io/scrape": "false"})], "auto", []),
    no_merge=(
        [MESH, deployment(annotations=ASKS | {"prometheus.istio.io/merge-metrics": "false"})],
        "auto",
        [OWN],
    ),
    always=([WEB], "always", [AGENT]),
    disabled=([namespace(labels={"istio-injection": "disabled"}), WEB], "always", [OWN]),
    never=([MESH, WEB], "never", [OWN]),
    live_pods_injected=([WEB, pod(1, MERGED)], "auto", [AGENT]),
    live_pods_not_yet_injected=([MESH, WEB, pod(1, ASKS)], "auto", [OWN]),
    half_way=([WEB, pod(1, MERGED), pod(2, ASKS)], "auto", [OWN, AGENT]),
)
def test_we_scrape_what_the_old_job_scraped(run, objects, setting, scraped):
    report = run("migrate", objects=objects, jobs=[job()], istioInjection=setting)[1]
    found = [(e["status"], e["new"]["port"], e["new"]["path"]) for e in report["targets"]]
    assert sorted(found) == [("identical", *each) for each in scraped]


GRAFANA = deployment(annotations={"k8s.grafana.com/scrape": "true"})
ENVOY_RULES = [
    {"action": "keep", "sourceLabels": [f"{META}pod_container_name"], "regex": "istio-proxy"},
    {
        "sourceLabels": [f"{META}pod_ip", f"{META}pod_annotation_prometheus_io_port"],
        "separator": ":",
        "targetLabel": "__address__",
    },
]
ENVOY = manifest(
    "monitoring.coreos.com/v1",
    "PodMonitor",
    "envoy",
    spec={
        "selector": {},
        "podMetricsEndpoints": [{"path": "/stats/prometheus", "relabelings": ENVOY_RULES}],
    },
)


@rows(
    ("objects", "ports", "check", "is_noted"),
    asked=([WEB], [15020], "istio/unasked-scrape", False),
    unasked=([deployment()], [15020], "istio/unasked-scrape", True),
    grafana_wins=([GRAFANA], [9102], "istio/unasked-scrape", False),
    istios_own_monitor=([WEB, ENVOY], [], "intent/covered", True),
)
def test_the_merged_endpoint_gives_way_and_says_why(run, objects, ports, check, is_noted):
    given = {"objects": [MESH, *objects], "conventions": ["prometheus.io", "k8s.grafana.com"]}
    assert [each["port"] for each in run("targets", **given)[1]["targets"]] == ports
    assert (check in [each["check"] for each in run("check", **given)[1]["findings"]]) == is_noted


@rows(
    ("objects", "conventions"),
    convention_off=([deployment()], ["scrapeplan"]),
    istios_own_monitor=([WEB, ENVOY], ["prometheus.io"]),
)
def test_no_warning_that_nothing_scrapes_the_merged_endpoint(run, objects, conventions):
    found = run("check", objects=[MESH, *objects], conventions=conventions)[1]["findings"]
    assert [each["check"] for each in found if each["severity"] != "info"] == []


def policy(mode, where="shop", **spec):
    name, spec = "own" if spec else "default", {"mtls": {"mode": mode}} | spec
    return manifest("security.istio.io/v1", "PeerAuthentication", name, where, spec=spec)


def direct(endpoint="{port: 9102}", **more):
    return deployment(annotations={"scrapeplan/endpoints": f"[{endpoint}]"} | more)


STRICT, FOR_WEB = policy("STRICT", "istio-system"), {"matchLabels": {"app": "web"}}


@rows(
    ("objects", "warns"),
    mesh_wide=([MESH, direct(), STRICT], True),
    inherited=([MESH, direct(), STRICT, policy("UNSET")], True),
    workload=([MESH, direct(), policy("PERMISSIVE"), policy("STRICT", selector=FOR_WEB)], True),
    namespace_relaxes=([MESH, direct(), STRICT, policy("PERMISSIVE")], False),
    port_relaxes=(
        [
            MESH,
            direct(),
            policy("STRICT", selector=FOR_WEB, portLevelMtls={9102: {"mode": "DISABLE"}}),
        ],
        False,
    ),
    merged_endpoint=([MESH, WEB, STRICT], False),
    https=([MESH, direct("{port: 9102, scheme: https}"), STRICT], False),
    excluded=(
        [MESH, direct(**{"traffic.sidecar.istio.io/excludeInboundPorts": "9102"}), STRICT],
        False,
    ),
    no_sidecar=([direct(), STRICT], False),
)
def test_plain_text_under_strict_mtls(run, objects, warns):
    found = run("check", objects=objects)[1]["findings"]
    assert [e["check"] for e in found if e["severity"] != "info"] == ["istio/strict-mtls"] * warns


def test_a_request_overrides_what_nobody_wrote_without_a_finding():
    meshed = namespace(labels={"istio-injection": "enabled"})
    asking = deployment(annotations={"scrapeplan/endpoints": "[{port: 9102}]"})
    assert plan(meshed, asking).findings == ()
