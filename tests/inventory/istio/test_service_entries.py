from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.istio.service_entries import EntryBackend
from scrapeplan.inventory.resources import Ref
from tests.builders import inventory, manifest, pod_template, rows
from tests.external import SELECTING, at, entry, machine


def backends(spec, *others):
    read = inventory(entry(**spec), *others)
    return service_entries.backends(read.get(Ref("ServiceEntry", "shop", "db")), read)


def pod(name, **status):
    return manifest("v1", "Pod", name, labels={"app": "db"}, status=status)


@rows(
    "spec, expected",
    once_for_all_hosts=(at("192.0.2.1", "192.0.2.1"), [("192.0.2.1", 9100)]),
    one_spelling=(at("2001:DB8:0::1", "2001:db8::1"), [("2001:db8::1", 9100)]),
    own_port=(
        {"endpoints": [{"address": "192.0.2.1", "ports": {"metrics": n}} for n in (2, 1)]},
        [("192.0.2.1", 1), ("192.0.2.1", 2)],
    ),
    no_target_port=(
        at("192.0.2.1") | {"ports": [{"name": "metrics", "number": 80}]},
        [("192.0.2.1", 80)],
    ),
    hosts_themselves=({"resolution": "DNS"}, [("a.example.com", 9100), ("b.example.com", 9100)]),
    named_endpoint=(
        at("vm.example.com") | {"resolution": "DNS_ROUND_ROBIN"},
        [("vm.example.com", 9100)],
    ),
)
def test_addresses_and_ports(spec, expected):
    found, reason = backends(spec)
    assert ([(each.address, each.ports["metrics"]) for each in found], reason) == (expected, "")


def test_a_selector_finds_workload_entries_and_pods_of_its_namespace():
    found, _ = backends(
        SELECTING,
        machine("vm", "192.0.2.1", serviceAccount="db", labels={"zone": "a"}),
        machine("far", "192.0.2.2", "other"),
        machine("relabelled", "192.0.2.3", labels={"app": "web"}),
        pod("starting", podIP="192.0.2.4"),
        pod("done", podIP="192.0.2.5", phase="Succeeded"),
    )
    ports, vm = {"metrics": 9100}, Ref("WorkloadEntry", "shop", "vm")
    assert found == (
        EntryBackend("192.0.2.1", ports, {"app": "db", "zone": "a"}, vm, "db"),
        EntryBackend(
            "192.0.2.4", ports, {"app": "db"}, Ref("Pod", "shop", "starting"), "default", False
        ),
    )


@rows("declared, number", named=({"metrics": 9200}, 9200), otherwise=({"web": 9200}, 9100))
def test_a_pods_own_port_of_that_name_wins(declared, number):
    running = pod("db", podIP="192.0.2.4") | {"spec": pod_template({}, ports=declared)["spec"]}
    assert [each.ports for each in backends(SELECTING, running).found] == [{"metrics": number}]


@rows(
    "spec, reason",
    none=({"resolution": "NONE"}, "its resolution is NONE, so each caller picks the address"),
    dynamic=(
        {"resolution": "DYNAMIC_DNS"},
        "its resolution is DYNAMIC_DNS, so each caller picks the address",
    ),
    bare=({}, "it has neither endpoints nor a workloadSelector"),
    wildcard=(
        {"resolution": "DNS", "hosts": ["*.example.com"]},
        "it has no endpoints, and no host but wildcards",
    ),
    socket=(at("unix:///run/db.sock"), "its endpoints are Unix sockets or have no address"),
    static_name=(
        at("vm.example.com"),
        "its endpoints are host names, which the resolution STATIC ignores",
    ),
    unmatched=(
        SELECTING,
        "its workloadSelector (app=db) matches no WorkloadEntry and no running Pod in shop",
    ),
)
def test_why_there_is_none(spec, reason):
    assert backends(spec) == ((), reason)
