import json
from dataclasses import replace

import pytest

import scrapeplan as api
from scrapeplan import Address, Resolution
from scrapeplan.errors import InputError
from scrapeplan.features.resolve import queries, records
from scrapeplan.features.resolve.api import resolve_in
from tests.builders import as_yaml, deployment, inventory, manifest, rows, scrapeplan, service
from tests.targets.running import cluster, pod_of

READY = [{"type": "Ready", "status": "True"}]
PORTS = [
    {"name": "http", "port": 80, "targetPort": 8080},
    {"name": "metrics", "port": 90, "targetPort": "metrics"},
]
WEB = service(ports=PORTS, clusterIP="10.96.0.1")


def pod(n=1, spec=None, owner=None, metadata=None, **status):
    made = pod_of(deployment(), n, **{"conditions": READY} | status)
    made["spec"] |= spec or {}
    made["metadata"] |= metadata or {}
    return owned(made, *owner) if owner else made


def owned(child, kind, name):
    child["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return child


def endpoint_slice(*endpoints, name="web"):
    labels, ports = {"kubernetes.io/service-name": name}, [{"name": "http", "port": 8080}]
    fields = {"addressType": "IPv4", "endpoints": list(endpoints), "ports": ports}
    return manifest("discovery.k8s.io/v1", "EndpointSlice", f"{name}-a", labels=labels, **fields)


def istio(kind, name, namespace="shop", **spec):
    return manifest("networking.istio.io/v1", kind, name, namespace, spec=spec)


def entry(name="db", **spec):
    ports = [{"name": "sql", "number": 5432}, {"name": "metrics", "number": 80, "targetPort": 9187}]
    usual = {"hosts": ["db.example.com"], "ports": ports, "resolution": "DNS"}
    return istio("ServiceEntry", name, **usual | spec)


def resolved(target, *objects, **options):
    return resolve_in(queries.parse(target, **options), cluster(*objects))


def brief(found):
    return found.status, [each.address for each in found.addresses], found.message


@rows(
    ("target", "expected"),
    path=("kubernetes:///web.shop:http", ("service", "web", "http", "shop")),
    path_alone=("kubernetes:///web", ("service", "web", None, "default")),
    path_in_full=("kubernetes:///web.shop.svc.cluster.local.:80", ("service", "web", 80, "shop")),
    namespace_first=("kubernetes://shop/web:80", ("service", "web", 80, "shop")),
    authority=("kubernetes://web.shop:http/", ("service", "web", "http", "shop")),
    authority_alone=("kubernetes://web/", ("service", "web", None, "default")),
    host=(" DB.example.com.:sql", ("host", "db.example.com", "sql", None)),
    ipv4=("10.0.0.1:80", ("ip", "10.0.0.1", 80, None)),
    ipv6=("2001:DB8:0::1", ("ip", "2001:db8::1", None, None)),
    ipv6_and_port=("[2001:db8::1]:80", ("ip", "2001:db8::1", 80, None)),
)
def test_targets_are_read(target, expected):
    query = queries.parse(target)
    assert (query.kind, query.name, query.port, query.namespace) == expected


@rows(
    ("target", "options", "words"),
    empty=("", {}, "cannot be resolved"),
    other_scheme=("dns:///web", {}, "cannot be resolved"),
    no_service=("kubernetes:///", {}, "cannot be resolved"),
    long_path=("kubernetes://a/b/c", {}, "cannot be resolved"),
    bad_ip=("10.0.0.300", {}, "cannot be resolved"),
    port_zero=("kubernetes:///web:0", {}, "from 1 to 65535"),
    port_too_high=("db:65536", {}, "from 1 to 65535"),
    named_port_of_an_ip=("10.0.0.1:http", {}, "must be a number"),
    labels_of_a_service=("kubernetes:///web", {"labels": {"a": "b"}}, "Give a host"),
    bad_namespace=("db", {"namespace": "a/b"}, "not a namespace name"),
    bad_domain=("db", {"trust_domain": "a b"}, "not a domain"),
)
def test_bad_targets_are_refused(target, options, words):
    with pytest.raises(InputError, match=words):
        queries.parse(target, **options)


NO_ENDPOINT = "The Service shop/web has no ready endpoint"
MISTAKEN = (
    "A number is used as it is, but the Service sends its port 80 to 8080. "
    "Give the pod's port, or the name of the Service's."
)
GONE = {"addresses": ["10.0.0.9"], "targetRef": {"kind": "Pod", "namespace": "shop", "name": "x"}}


@rows(
    ("port", "objects", "expected"),
    first_port=("", [WEB, pod(10), pod(9)], ("ok", ["10.0.0.9:8080", "10.0.0.10:8080"], "")),
    named_port=(":metrics", [WEB, pod()], ("ok", ["10.0.0.1:9102"], "")),
    any_number=(":7", [WEB, pod()], ("ok", ["10.0.0.1:7"], "")),
    number_of_the_service=(":80", [WEB, pod()], ("ok", ["10.0.0.1:80"], MISTAKEN)),
    no_ports=("", [service(ports=[]), pod()], ("ok", ["10.0.0.1"], "")),
    ipv6=("", [WEB, pod(podIP="2001:db8::1")], ("ok", ["[2001:db8::1]:8080"], "")),
    wrong_port=(
        ":metric",
        [WEB, pod()],
        ("no-port", [], 'The Service shop/web has no port "metric". Did you mean "metrics"?'),
    ),
    no_service=("", [pod()], ("not-found", [], "There is no Service shop/web.")),
    no_pods=("", [WEB], ("no-endpoints", [], f"{NO_ENDPOINT}.")),
    unready_and_terminating=(
        "",
        [WEB, pod(conditions=[]), pod(2, metadata={"deletionTimestamp": "now"})],
        ("no-endpoints", [], f"{NO_ENDPOINT} (2 not ready)."),
    ),
    published_though_unready=(
        "",
        [service(publishNotReadyAddresses=True), pod(conditions=[])],
        ("ok", ["10.0.0.1:9102"], ""),
    ),
    pod_already_gone=("", [WEB, endpoint_slice(GONE)], ("no-endpoints", [], f"{NO_ENDPOINT}.")),
    hand_written_slice_with_a_repeat=(
        "",
        [service(ports=PORTS, selector=None), endpoint_slice(GONE, GONE)],
        ("ok", ["10.0.0.9:8080"], ""),
    ),
    external_name=(
        "",
        [service(type="ExternalName", externalName="db.example.com")],
        ("ok", ["db.example.com:80"], ""),
    ),
)
def test_a_service_gives_its_ready_addresses(port, objects, expected):
    assert brief(resolved(f"kubernetes://shop/web{port}", *objects)) == expected


def test_manifests_alone_give_no_made_up_address():
    found = resolve_in(queries.parse("kubernetes://shop/web"), inventory(WEB, deployment()))
    message = "Only the cluster knows the addresses of deployment/shop/web."
    assert found == Resolution(status="no-endpoints", message=message)


def proxy(name, group="containers", **env):
    settings = [{"name": key, "value": value} for key, value in env.items()]
    return {group: [{"name": name, "env": settings}], "serviceAccountName": "app"}


MEMBER = {"hostname": "web-0", "subdomain": "peers"}
PEERS = {"selector": {"app": "web"}, "name": "peers"}
LINKERD = {"labels": pod()["metadata"]["labels"] | {"linkerd.io/control-plane-ns": "mesh"}}
LOCAL_NAME = "$(_pod_sa).$(_pod_ns).serviceaccount.identity.l5d.$(_l5d_trustdomain)"


@rows(
    ("objects", "details"),
    through_a_replica_set=(
        [pod(), owned(manifest("apps/v1", "ReplicaSet", "web-abc"), "Deployment", "site")],
        {"owner_name": "site"},
    ),
    through_a_job=(
        [pod(owner=("Job", "j")), owned(manifest("batch/v1", "Job", "j"), "CronJob", "web")],
        {"owner_kind": "CronJob"},
    ),
    bare_pod=(
        [pod(metadata={"ownerReferences": []})],
        {"owner_kind": "Pod", "owner_name": "web-abc-1"},
    ),
    dns_name_from_the_governing_service=(
        [pod(spec=MEMBER), service(clusterIP="None", **PEERS)],
        {"dns_name": "web-0.peers.shop.svc.cluster.local"},
    ),
    no_dns_name_unless_headless=([pod(spec=MEMBER), service(**PEERS)], {}),
    no_dns_name_unless_selected=([pod(spec=MEMBER), service("peers", clusterIP="None")], {}),
    no_dns_name_without_a_hostname=([pod(), service(clusterIP="None", **PEERS)], {}),
    linkerd_as_its_proxy_says=(
        [
            pod(
                spec=proxy(
                    "linkerd-proxy",
                    _l5d_trustdomain="example.org",
                    LINKERD2_PROXY_IDENTITY_LOCAL_NAME=LOCAL_NAME,
                )
            )
        ],
        {"identity": "app.shop.serviceaccount.identity.l5d.example.org"},
    ),
    linkerd_by_its_label=(
        [pod(spec=proxy("linkerd-proxy"), metadata=LINKERD)],
        {"identity": "app.shop.serviceaccount.identity.mesh.cluster.local"},
    ),
    linkerd_without_identity=(
        [pod(spec=proxy("linkerd-proxy", LINKERD2_PROXY_IDENTITY_DISABLED="1"), metadata=LINKERD)],
        {},
    ),
    asking_for_a_proxy_is_not_having_one=(
        [pod(metadata={"annotations": {"linkerd.io/inject": "enabled"}})],
        {},
    ),
    istio_native_sidecar=(
        [pod(spec=proxy("istio-proxy", "initContainers", TRUST_DOMAIN="example.org"))],
        {"identity": "spiffe://example.org/ns/shop/sa/app"},
    ),
    istio_ambient=(
        [pod(metadata={"annotations": {"ambient.istio.io/redirection": "enabled"}})],
        {"identity": "spiffe://cluster.local/ns/shop/sa/default"},
    ),
)
def test_an_address_comes_with_what_it_belongs_to(objects, details):
    assert resolved("kubernetes://shop/web", WEB, *objects).addresses == (address(**details),)


def address(n=1, **details):
    usual = {"owner_kind": "Deployment", "owner_name": "web", "pod": f"web-abc-{n}"}
    return Address(host=f"10.0.0.{n}", port=8080, namespace="shop", **usual | details)


ENDPOINTS = [
    {"address": "192.0.2.1", "labels": {"role": "primary"}, "ports": {"metrics": 1}},
    {"address": "replica.example.com"},
]
NO_BACKEND = "The ServiceEntry shop/db has no backend:"


@rows(
    ("target", "objects", "options", "expected"),
    first_port=(
        "db.example.com",
        [entry(endpoints=ENDPOINTS)],
        {},
        ("ok", ["192.0.2.1:5432", "replica.example.com:5432"], ""),
    ),
    number_of_the_entry=(
        "db.example.com:80",
        [entry(endpoints=ENDPOINTS)],
        {},
        ("ok", ["192.0.2.1:1", "replica.example.com:9187"], ""),
    ),
    name_and_label=(
        "db.example.com:metrics",
        [entry(endpoints=ENDPOINTS)],
        {"labels": {"role": "primary"}},
        ("ok", ["192.0.2.1:1"], ""),
    ),
    one_address_in_two_entries_and_two_roles=(
        "db.example.com",
        [
            entry(endpoints=[ENDPOINTS[0], ENDPOINTS[0] | {"labels": {"role": "replica"}}]),
            entry("again", endpoints=ENDPOINTS[:1]),
        ],
        {},
        ("ok", ["192.0.2.1:5432"], ""),
    ),
    no_such_label=(
        "db.example.com",
        [entry(endpoints=ENDPOINTS)],
        {"labels": {"role": "x"}},
        ("no-endpoints", [], f"{NO_BACKEND} none has the labels role=x."),
    ),
    a_host_is_not_its_sibling=(
        "db.example.com",
        [entry(hosts=["db.example.com", "other.example.com"])],
        {},
        ("ok", ["db.example.com:5432"], ""),
    ),
    the_closest_wildcard=(
        "a.db.example.com",
        [
            entry(hosts=["*.db.example.com"], endpoints=ENDPOINTS[:1]),
            entry("wide", hosts=["*.example.com"], endpoints=ENDPOINTS),
        ],
        {},
        ("ok", ["192.0.2.1:5432"], ""),
    ),
    ready_pods_only=(
        "db.example.com",
        [entry(workloadSelector={"labels": {"app": "web"}}), pod(), pod(2, conditions=[])],
        {},
        ("ok", ["10.0.0.1:5432"], ""),
    ),
    unresolved=(
        "db.example.com",
        [entry(resolution="NONE")],
        {},
        (
            "no-endpoints",
            [],
            f"{NO_BACKEND} its resolution is NONE, so each caller picks the address.",
        ),
    ),
    wrong_port=(
        "db.example.com:1",
        [entry()],
        {},
        (
            "no-port",
            [],
            'The host db.example.com has no port "1". It has metrics (80), sql (5432).',
        ),
    ),
    another_namespace=(
        "db",
        [entry(hosts=["db"])],
        {"namespace": "x"},
        (
            "not-found",
            [],
            "No ServiceEntry in x has the host db. For a Service, give kubernetes:///db.",
        ),
    ),
)
def test_a_host_gives_the_backends_of_its_entries(target, objects, options, expected):
    assert brief(resolved(target, *objects, **options)) == expected


NODE = manifest("v1", "Node", "a", None, status={"addresses": [{"address": "10.0.0.1"}]})
POD = ("Deployment", "web", None)


@rows(
    ("target", "objects", "owners"),
    unready_pod=("10.0.0.1", [WEB, pod(conditions=[]), pod(2)], [POD]),
    finished_pod=("10.0.0.1", [pod(phase="Succeeded")], []),
    second_family=("2001:db8::1", [pod(podIPs=[{"ip": "2001:db8:0::1"}])], [POD]),
    cluster_ip=("10.96.0.1", [WEB], [("Service", "web", None)]),
    node_and_its_pod=("10.0.0.1:22", [NODE, pod()], [("Node", "a", None), POD]),
    the_port_picks_the_pod=("10.0.0.1:9102", [NODE, pod()], [POD]),
    hand_written_endpoint=(
        "10.0.0.9",
        [service(selector=None), endpoint_slice(GONE)],
        [("Service", "web", None)],
    ),
    inline_endpoint=("192.0.2.1", [entry(endpoints=ENDPOINTS)], [("ServiceEntry", "db", None)]),
    machine=(
        "192.0.2.1",
        [istio("WorkloadEntry", "vm", address="192.0.2.1", serviceAccount="db")],
        [("WorkloadEntry", "vm", "spiffe://cluster.local/ns/shop/sa/db")],
    ),
)
def test_an_ip_gives_what_it_belongs_to(target, objects, owners):
    found = resolved(target, *objects)
    assert [(each.owner_kind, each.owner_name, each.identity) for each in found.addresses] == owners
    assert found.status == ("ok" if owners else "not-found")


def test_changes_hold_only_what_differs():
    one, two = address(1), address(2)
    named, successor = replace(two, dns_name="two"), replace(two, pod="next")
    states = [[], [], [one], [one], [one, two], [named], [successor]]
    answers = [
        Resolution(status="not-found"),
        *(records.resolution_of(each, "") for each in states),
    ]
    assert [(each.status, each.added, each.removed) for each in records.changes(answers)] == [
        ("not-found", (), ()),
        ("no-endpoints", (), ()),
        ("ok", (one,), ()),
        ("ok", (two,), ()),
        ("ok", (named,), (one,)),
        ("ok", (successor,), (named,)),
    ]


@pytest.fixture
def export(tmp_path):
    (path := tmp_path / "export.yaml").write_text(as_yaml(WEB, pod(), service("idle")))
    return path


def test_the_api_reads_files(export):
    expected = Resolution(status="ok", addresses=(address(),))
    assert api.resolve("kubernetes:///web", namespace="shop", files=[export]) == expected
    with api.subscribe("kubernetes://shop/web", files=export) as changes:
        assert next(changes) == api.Change(status="ok", added=expected.addresses)
    assert list(changes) == []


def test_the_command_prints_json(capsys, export):
    code, out, err = scrapeplan(capsys, "resolve", "10.0.0.1:8080", "-f", export, "-o", "json")
    owner = {"kind": "Deployment", "namespace": "shop", "name": "web"}
    place = {"address": "10.0.0.1:8080", "host": "10.0.0.1", "port": 8080}
    found = place | {"pod": "web-abc-1", "owner": owner, "dnsName": None, "identity": None}
    expected = {"schemaVersion": 1, "status": "ok", "message": "", "addresses": [found]}
    assert (code, json.loads(out), err) == (0, expected, "")


@rows(
    ("arguments", "expected"),
    found=(
        ["kubernetes:///web", "-n", "shop"],
        (
            0,
            "ADDRESS        OWNER                POD        DNS NAME  IDENTITY\n"
            "10.0.0.1:8080  deployment/shop/web  web-abc-1  -         -\n",
            "",
        ),
    ),
    no_endpoints=(
        ["kubernetes:///idle", "--default-namespace", "shop"],
        (0, "", "The Service shop/idle has no ready endpoint.\n"),
    ),
    no_service=(["kubernetes:///web"], (1, "", "There is no Service default/web.\n")),
    bad_label=(
        ["db", "-l", "a!=b"],
        (2, "", 'error: --label: "a!=b" cannot be used. Give KEY=VALUE, each key once.\n'),
    ),
)
def test_the_command_prints_text(capsys, export, arguments, expected):
    assert scrapeplan(capsys, "resolve", *arguments, "-f", export) == expected
