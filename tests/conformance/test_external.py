"""Targets outside the cluster, from `pulumi up` under the RBAC of `init` to the real Prometheus.

The tests follow one stack, in order.
"""

import json

import pytest
import yaml

from tests import builders
from tests.conformance import comparison, objects, observing
from tests.e2e.projects import Project
from tests.external import ASKS, SELECTING, at, entry, machine, many, spec

NS, PLAIN = "external", "external-plain"
KINDS = "services,servicemonitors,endpoints,scrapeconfigs"
RBAC = builders.ROOT / "components/scrapeplan/features/init/templates/rbac.yaml.in"
SOURCES = [{"cluster": True}, {"path": "sources"}]
CROWD = many(1100)
SECRET = {"name": "vm", "key": "token"}
SECURED = {
    "port": 9443,
    "scheme": "https",
    "path": "/federate",
    "params": {"match": ["up"]},
    "interval": "20m",
    "scrapeTimeout": "20s",
    "enableHttp2": False,
    "followRedirects": True,
    "filterRunning": False,
    "bearerTokenSecret": SECRET,
    "tlsConfig": {"serverName": "vm.example.com"},
}
MIXED = ["192.0.2.1", "192.0.2.1:9200", "2001:DB8::1", "[2001:db8::2]:9200", "vm.example.com"]
ROLES = [
    {"address": "198.51.100.1", "labels": {"role": "primary"}},
    {"address": "198.51.100.2", "labels": {"role": "replica"}, "ports": {"metrics": 9101}},
]
SPECS = {
    "mixed": {"addresses": [*MIXED, "127.0.0.1"], "labels": {"site": "a$1"}},
    "secured": {"addresses": ["192.0.2.3", "tls.example.com"], "endpoints": [SECURED]},
    "crowd": {"addresses": CROWD},
    "two": {
        "addresses": ["192.0.2.4", "192.0.2.5:9187", "two.example.com"],
        "endpoints": [{"port": 9100}, {"port": 9187, "path": "/sql"}],
    },
    "replicas": {
        "serviceEntries": [{"name": "roles", "subset": {"role": "replica"}}],
        "endpoints": [{"port": "metrics"}],
    },
}
IN_CLUSTER = [
    entry("static", NS, ASKS, endpoints=ROLES[:1] + at("2001:db8::5", "unix:///db")["endpoints"]),
    entry("roles", NS, endpoints=ROLES),
    entry("hosts", NS, ASKS, resolution="DNS"),
    entry("robin", NS, ASKS, resolution="DNS_ROUND_ROBIN", **at("robin.example.com")),
    entry("none", NS, ASKS, resolution="NONE"),
    entry("selecting", NS, ASKS, **SELECTING),
    machine("db-1", "203.0.113.1", NS, ports={"metrics": 9187}),
    machine("alone", "203.0.113.2", NS, {"app": "other"}, ASKS, ports={"metrics": 9100}),
    builders.deployment("db", namespace=NS),
    builders.deployment("web", ASKS, namespace=NS),
    builders.deployment("web", ASKS, namespace=PLAIN),
    builders.manifest("v1", "Secret", "vm", NS, stringData={"token": "made-up"}),
]


def istio_crd(kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    fields = {
        "group": "networking.istio.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    name, version = f"{plural}.networking.istio.io", "apiextensions.k8s.io/v1"
    return builders.manifest(version, "CustomResourceDefinition", name, None, spec=fields)


def write(project, **specs):
    project.write(*(spec(name, NS, **each) for name, each in (SPECS | specs).items() if each))


def as_ci(box, folder, namespace, sources):
    project = Project(box, folder, namespace)
    kubeconfig = box.kubeconfig_for("system:serviceaccount:scrapeplan:apply")
    project.env = box.env | {"KUBECONFIG": str(kubeconfig)}
    project.configure(sources=sources)
    return project


def subjects(project):
    """The kinds of each subject's objects. Kubernetes's own Endpoints name no subject."""
    found = {}
    for each in project.live(kinds=KINDS).values():
        if mark := each["metadata"].get("annotations", {}).get("scrapeplan/subject"):
            found.setdefault(mark, []).append(each["kind"])
    return {mark: sorted(kinds) for mark, kinds in found.items()}


@pytest.fixture(scope="module")
def project(shared_box, tmp_path_factory):
    crds = [
        istio_crd("ServiceEntry", "serviceentries"),
        istio_crd("WorkloadEntry", "workloadentries"),
    ]
    namespaces = [objects.suite_namespace(NS, "external"), builders.namespace(PLAIN)]
    shared_box.apply([*namespaces, *crds, *IN_CLUSTER, *yaml.safe_load_all(RBAC.read_text())])
    made = as_ci(shared_box, tmp_path_factory.mktemp("external"), NS, SOURCES)
    write(made)
    said = made.up().said
    assert "127.0.0.1 is a loopback address, which Kubernetes forbids" in said
    checked = made.scrapeplan("check", "-s", "dev", "--cluster", "-o", "json").stdout
    assert "nothing to scrape: its resolution is NONE" in checked
    return made


@pytest.fixture(scope="module")
def observation(shared_box, project):
    secrets = [each for each in IN_CLUSTER if each["kind"] == "Secret"]
    return observing.observe(shared_box, [*secrets, *objects.server_for_each_role(NS, "external")])


@pytest.mark.parametrize("view", comparison.VIEWS)
def test_no_mismatch(observation, view):
    comparison.assert_conforms(observation, view)


@pytest.mark.parametrize("server", ["external-endpoints", "external-slices"])
def test_each_address_is_scraped_once_under_each_role(observation, server):
    pods = observation.inventory.matching("Pod", {"matchLabels": {"app": "db"}}, NS)
    plain = {
        "mixed": [
            *("192.0.2.1:9100", "192.0.2.1:9200", "vm.example.com:9100"),
            *("[2001:db8::1]:9100", "[2001:db8::2]:9200"),
        ],
        "crowd": [f"[{each}]:9100" for each in CROWD],
        "two": ["192.0.2.4:9100", "two.example.com:9100"],
        "roles": ["198.51.100.2:9101"],
        "static": ["198.51.100.1:9100", "[2001:db8::5]:9100"],
        "hosts": ["a.example.com:9100", "b.example.com:9100"],
        "robin": ["robin.example.com:9100"],
        "selecting": ["203.0.113.1:9187", *(f"{p.body['status']['podIP']}:9102" for p in pods)],
        "alone": ["203.0.113.2:9100"],
    }
    wanted = [(job, f"http://{each}/metrics") for job, listed in plain.items() for each in listed]
    wanted += [
        ("two", f"http://{h}:9187/sql") for h in ("192.0.2.4", "192.0.2.5", "two.example.com")
    ]
    wanted += [
        ("secured", f"https://{host}:9443/federate?match=up")
        for host in ("192.0.2.3", "tls.example.com")
    ]
    real = [(dict(e.labels)["job"], e.url) for e in observation.targets if e.server == server]
    assert len(pods) == 1
    assert sorted(each for each in real if each[0] != "web") == sorted(wanted)


def test_ips_and_host_names_get_the_same_labels(observation):
    usual = {"job": "mixed", "namespace": NS, "service": "mixed-metrics-8751ce", "site": "a$1"}
    mixed = [e for e in observation.targets if dict(e.labels)["job"] == "mixed"]
    assert len(mixed) == 10
    for each in mixed:
        instance = each.url.split("/")[2]
        own = {"instance": instance, "endpoint": f"metrics{instance[-4:]}"}
        assert dict(each.labels) == usual | own


def test_the_targets_of_the_plan_are_the_real_ones(project, observation):
    run = project.scrapeplan("targets", "-s", "dev", "-n", NS, "-o", "json")
    planned = [(e["url"], tuple(e["labels"].items())) for e in json.loads(run.stdout)["targets"]]
    real = [(e.url, e.labels) for e in observation.targets if e.server == "external-slices"]
    external = [sorted(e for e in side if ("job", "web") not in e[1]) for side in (planned, real)]
    assert external[0] == external[1] != []


def test_nothing_is_left_to_change_or_to_prune(project):
    diff = project.scrapeplan("diff", "-s", "dev", "--cluster", "-o", "json")
    assert json.loads(diff.stdout)["objects"] == []
    assert "There is nothing to prune." in project.scrapeplan("prune", "-s", "dev").stderr


def test_a_broken_request_is_held_while_drift_is_repaired(shared_box, project):
    def endpoints(mark):
        found = project.live(kinds="endpoints").values()
        return next(e for e in found if mark in e["metadata"].get("annotations", {}).values())

    before = endpoints("workloadentry/alone")
    name = before["metadata"]["name"]
    edit = [{"op": "add", "path": "/subsets/0/addresses/-", "value": {"ip": "203.0.113.9"}}]
    shared_box.kubectl("patch", "endpoints", name, "-n", NS, "--type=json", "-p", json.dumps(edit))
    write(
        project, mixed=SPECS["mixed"] | {"endpoints": [{"port": 1}, {"port": 2, "scheme": "https"}]}
    )

    run = project.up()

    assert run.changes == [f"update Endpoints {name}"]
    assert endpoints("workloadentry/alone")["subsets"] == before["subsets"]
    assert f"monitor/{NS}/mixed: held: its objects stay as the cluster has them" in run.said


def test_leftovers_go_whole_by_prune_and_by_up(project):
    before = subjects(project)
    assert before["monitor/two"] == [
        "Endpoints",
        *["ScrapeConfig"] * 2,
        "Service",
        "ServiceMonitor",
    ]
    write(project, two=None)
    project.lose_state()
    project.up()
    assert project.scrapeplan("prune", "-s", "dev", "--yes").code == 0
    assert subjects(project) == {k: v for k, v in before.items() if k != "monitor/two"}

    write(project, two=None, secured=None, crowd=None)
    project.up()

    gone = {"monitor/two", "monitor/secured", "monitor/crowd"}
    assert subjects(project) == {k: v for k, v in before.items() if k not in gone}


def test_what_another_stack_has_taken_is_neither_written_nor_deleted(shared_box, project):
    def theirs():
        found = project.live(kinds=KINDS, selector="scrapeplan/owner=them")
        return {key: each["metadata"]["resourceVersion"] for key, each in found.items()}

    taken = [key.replace(" ", "/") for key in project.live(kinds=KINDS) if " mixed-" in key]
    shared_box.kubectl("label", "--overwrite", "-n", NS, *taken, "scrapeplan/owner=them")
    before = theirs()
    write(project, two=None, secured=None, crowd=None, mixed={"addresses": ["192.0.2.99"]})

    assert 'belongs to the owner "them"' in project.up().said
    project.up()

    assert len(before) == 6
    assert theirs() == before


def test_only_a_stack_with_external_targets_needs_their_rights(shared_box, project, tmp_path):
    without_istio = json.dumps([{"op": "remove", "path": "/rules/2"}])
    role = ("clusterrole", "scrapeplan-external-read")
    shared_box.kubectl("patch", *role, "--type=json", "-p", without_istio)
    assert "does not let us list serviceentries.networking.istio.io" in project.stopped()

    bindings = ("scrapeplan-external-read", "scrapeplan-external-write")
    shared_box.kubectl("delete", "clusterrolebinding", *bindings)
    plain = as_ci(shared_box, tmp_path, PLAIN, SOURCES[:1])

    assert [change.split()[1] for change in plain.up().changes] == ["Service", "ServiceMonitor"]
