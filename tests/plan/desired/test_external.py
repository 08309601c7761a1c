"""What specs and Istio entries ask for outside the cluster, as targets and findings."""

import pytest

from scrapeplan.errors import InputError
from scrapeplan.features.explain.explaining import explain
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.analysis import analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests.builders import deployment, inventory, plan, prometheus, rows
from tests.external import ASKS, SELECTING, at, entry, machine, many, spec
from tests.features.diff.comparing import compare

SECRET = {"name": "vm", "key": "token"}
ROLES = [
    {"address": "192.0.2.1", "labels": {"role": "primary"}},
    {"address": "192.0.2.2", "labels": {"role": "replica"}, "ports": {"metrics": 9101}},
]
BOTH_ROLES = [{"address": "192.0.2.1", "labels": each["labels"]} for each in ROLES]
BY_NAME = [{"port": "metrics"}]


def analysed(*objects):
    settings = Settings.model_validate({"sources": [{"path": "app.yaml"}]})
    return analyse(Inputs(settings, inventory(*objects)), plan(*objects))


def outcome(*objects):
    found = analysed(*objects)
    urls = (each.url or f"{each.object}:{each.port}" for each in found.prediction.targets)
    short = (each.removeprefix("http://").removesuffix("/metrics") for each in urls)
    return sorted(short), [each.check for each in found.findings]


def subset(**labels):
    return {"serviceEntries": [{"name": "db", "subset": labels}], "endpoints": BY_NAME}


@pytest.mark.parametrize("role", ["Endpoints", "EndpointSlice"])
@rows(
    "objects, targets, checks",
    mixed=(
        [spec(addresses=["192.0.2.1", "2001:db8::1", "[2001:db8::2]:1", "VM.example.com:2"])],
        ["192.0.2.1:9100", "[2001:db8::1]:9100", "[2001:db8::2]:1", "vm.example.com:2"],
        [],
    ),
    spelt_twice=(
        [spec(addresses=["192.0.2.1", " 192.0.2.1:9100", "::ffff:192.0.2.1"])],
        ["192.0.2.1:9100"],
        [],
    ),
    a_final_dot=(
        [spec(addresses=["vm.example.com.", "vm.example.com", "db.example.com."])],
        ["db.example.com.:9100", "vm.example.com:9100"],
        [],
    ),
    own_ports_alone=(
        [spec(addresses=["192.0.2.1:1", "192.0.2.1:2"], endpoints=[{"path": "/x"}])],
        ["192.0.2.1:1/x", "192.0.2.1:2/x"],
        [],
    ),
    a_port_picks_its_endpoint=(
        [
            spec(
                addresses=["192.0.2.1", "192.0.2.2:2"],
                endpoints=[{"port": 1}, {"port": 2, "path": "/x"}],
            )
        ],
        ["192.0.2.1:1", "192.0.2.1:2/x", "192.0.2.2:2/x"],
        [],
    ),
    another_port_counts_once=(
        [spec(addresses=["192.0.2.1:3"], endpoints=[{"port": 1}, {"port": 2}])],
        ["192.0.2.1:3"],
        [],
    ),
    two_ways=(
        [spec(addresses=["192.0.2.1:3"], endpoints=[{"port": 1}, {"port": 2, "interval": "1m"}])],
        [],
        ["intent/conflict"],
    ),
    same_labels=(
        [spec(addresses=["192.0.2.1"], endpoints=[{"port": 1}, {"port": 1, "path": "/x"}])],
        ["192.0.2.1:1", "192.0.2.1:1/x"],
        ["intent/same-labels"],
    ),
    forbidden=(
        [spec(addresses=["192.0.2.1", "127.0.0.1", "::", "fe80::1", "224.0.0.9", "ff12::1"])],
        ["192.0.2.1:9100"],
        ["external/bad-address"] * 5,
    ),
    file_for_a_host_name=(
        [spec(addresses=["vm.example.com"], endpoints=[{"port": 1, "bearerTokenFile": "/t"}])],
        [],
        ["intent/unsupported"],
    ),
    beside_a_workload=(
        [spec(addresses=["192.0.2.1"], workloads=["deploy/web"]), deployment(ports={"m": 9100})],
        ["192.0.2.1:9100", "deployment/shop/web:9100"],
        [],
    ),
    inline=([entry(annotations=ASKS, endpoints=ROLES)], ["192.0.2.1:9100", "192.0.2.2:9101"], []),
    number_is_the_backends=(
        [entry(endpoints=ROLES), spec(serviceEntries=["db"], endpoints=[{"port": 7}])],
        ["192.0.2.1:7", "192.0.2.2:7"],
        [],
    ),
    hosts=(
        [entry(annotations=ASKS, resolution="DNS")],
        ["a.example.com:9100", "b.example.com:9100"],
        [],
    ),
    subset=([entry(endpoints=ROLES), spec(**subset(role="replica"))], ["192.0.2.2:9101"], []),
    one_machine_in_two_roles=(
        [entry(annotations=ASKS, endpoints=BOTH_ROLES)],
        ["192.0.2.1:9100"],
        [],
    ),
    subset_of_a_machine_in_two_roles=(
        [entry(endpoints=BOTH_ROLES), spec(**subset(role="replica"))],
        ["192.0.2.1:9100"],
        [],
    ),
    subset_by_annotation=(
        [entry(annotations=ASKS | {"scrapeplan/subset": "role=primary"}, endpoints=ROLES)],
        ["192.0.2.1:9100"],
        [],
    ),
    broken_subset=(
        [entry(annotations=ASKS | {"scrapeplan/subset": "primary"}, endpoints=ROLES)],
        [],
        ["annotation/invalid"],
    ),
    overlapping_subsets=(
        [entry(endpoints=ROLES), spec("a", **subset(role="replica")), spec("b", **subset())],
        ["192.0.2.1:9100", "192.0.2.2:9101"],
        [],
    ),
    empty_subset=([entry(endpoints=ROLES), spec(**subset(role="x"))], [], ["external/no-backend"]),
    machines_and_pods=(
        [entry(annotations=ASKS, **SELECTING), machine("vm", "192.0.2.1"), deployment("db")],
        ["192.0.2.1:9100", "deployment/shop/db:9102"],
        [],
    ),
    pods_outside_the_subset=(
        [entry(**SELECTING), deployment("db"), spec(**subset(app="web"))],
        [],
        ["external/no-backend"],
    ),
    no_resolution=(
        [entry(annotations=ASKS, resolution="NONE", **SELECTING), deployment("db")],
        [],
        ["external/no-backend"],
    ),
    unknown_port=(
        [entry(**at("192.0.2.1")), spec(serviceEntries=["db"], endpoints=[{"port": "web"}])],
        [],
        ["intent/unknown-port"],
    ),
    garbage=(
        [entry(annotations=ASKS, resolution="DNS", **at("a b", "192.0.2.1"))],
        ["192.0.2.1:9100"],
        ["external/bad-address"],
    ),
    machine_alone=(
        [machine("vm", "192.0.2.1", annotations=ASKS, ports={"metrics": 1})],
        ["192.0.2.1:1"],
        [],
    ),
    machines_by_selector=(
        [
            machine("vm", "192.0.2.1"),
            spec(workloadEntries=[{"selector": {"matchLabels": {"app": "db"}}}]),
        ],
        ["192.0.2.1:9100"],
        [],
    ),
    no_such_entry=([spec(serviceEntries=["db"])], [], ["spec/no-match"]),
    other_conventions=(
        [machine("vm", "192.0.2.1", annotations={"prometheus.io/scrape": "true"})],
        [],
        [],
    ),
    ignored=([entry(annotations=ASKS | {"scrapeplan/ignore": "true"}, endpoints=ROLES)], [], []),
)
def test_targets_and_findings(objects, targets, checks, role):
    everything = {"scrapeConfigSelector": {}, "scrapeConfigNamespaceSelector": {}}
    server = prometheus(serviceDiscoveryRole=role, **everything)
    assert outcome(server, *objects) == (targets, checks)


@rows(
    "fields, problem",
    url=({"addresses": ["http://192.0.2.1"]}, "is a URL or a range"),
    octal=({"addresses": ["192.0.2.01"]}, "is neither an IP nor a host name"),
    zone=({"addresses": ["2001:db8::1%eth0"]}, "is neither an IP nor a host name"),
    empty=({"addresses": [""]}, "is neither an IP nor a host name"),
    big_port=({"addresses": ["192.0.2.1:65536"]}, "65536 is not a port number"),
    unquoted=({"addresses": [["2001:db8::1"]]}, "must be text. Quote it"),
    no_port=({"addresses": ["192.0.2.1"], "endpoints": [{}]}, "192.0.2.1 has no port"),
    port_name=({"addresses": ["192.0.2.1"], "endpoints": BY_NAME}, "must be a number"),
    workload_needs_a_port=({"workloads": ["deploy/web"], "endpoints": [{}]}, "port: missing"),
)
def test_a_broken_spec_stops_the_run(fields, problem):
    with pytest.raises(InputError, match=rf"^app.yaml:\d+: spec\..*{problem}"):
        plan(spec(**fields))


def test_a_scrape_config_spells_the_endpoint_in_its_own_way():
    tls = {"ca": {"secret": SECRET}}
    endpoint = {"port": 1, "path": "/x", "scheme": "https", "interval": "1m", "tlsConfig": tls}
    endpoint |= {"bearerTokenSecret": SECRET, "enableHttp2": False, "filterRunning": True}
    (config,) = plan(
        spec(addresses=["vm.example.com"], endpoints=[endpoint], sampleLimit=5)
    ).objects
    assert {key: value for key, value in config.spec.items() if key != "relabelings"} == {
        "staticConfigs": [{"targets": ["vm.example.com:1"]}],
        "sampleLimit": 5,
        "authorization": {"credentials": SECRET},
        "enableHTTP2": False,
        "metricsPath": "/x",
        "scheme": "HTTPS",
        "scrapeInterval": "1m",
        "tlsConfig": tls,
    }


def test_names_never_change():
    addresses = ["192.0.2.1", "2001:db8::1", "vm.example.com"]
    planned = plan(spec(addresses=addresses, endpoints=[{"port": 1}, {"port": 2}]))
    assert [f"{e.ref.kind} {e.ref.name}" for e in planned.objects] == [
        "Endpoints vms-metrics-2df7e9",
        "Endpoints vms-metrics-74047f",
        "ScrapeConfig vms-metrics-74047f",
        "ScrapeConfig vms-metrics-917e21",
        "Service vms-metrics-2df7e9",
        "Service vms-metrics-74047f",
        "ServiceMonitor vms-metrics-74047f",
    ]


def test_many_addresses_are_split_so_that_few_ever_move():
    def homes(addresses):
        return {
            address["ip"]: each.ref.name
            for each in plan(spec(addresses=addresses)).objects
            for subset in each.body.get("subsets", ())
            for address in subset["addresses"]
        }

    before, after = homes(many(2500)[1:]), homes(many(2500))
    assert sorted(after) == sorted(many(2500))
    assert max(map([*after.values()].count, {*after.values()})) <= 1000
    assert before.items() < after.items()


def test_the_order_of_addresses_does_not_show():
    addresses = ["192.0.2.2:1", "b.example.com", "192.0.2.1", "a.example.com", "2001:db8::1"]
    assert plan(spec(addresses=addresses)).objects == plan(spec(addresses=addresses[::-1])).objects


SELECTED = [entry(annotations=ASKS, **SELECTING), machine("a", "192.0.2.1")]


@rows(
    "before, after, expected",
    address_removed=(
        [spec(addresses=["192.0.2.1", "vm.example.com"])],
        [spec(addresses=["192.0.2.1"])],
        [
            (
                "lost",
                "monitor/shop/vms",
                ['spec.addresses[1] of monitor/shop/vms ("vm.example.com") was removed'],
            )
        ],
    ),
    machine_removed=(
        [*SELECTED, machine("b", "192.0.2.2")],
        SELECTED,
        [("lost", "serviceentry/shop/db", ["workloadentry/shop/b was deleted"])],
    ),
    host_added_to_an_entry=(
        [entry(annotations=ASKS, endpoints=ROLES)],
        [entry(annotations=ASKS, endpoints=ROLES, hosts=["c.example.com"])],
        [],
    ),
)
def test_diff(before, after, expected):
    impacts = compare(before, after).impacts
    assert [(e.effect, str(e.object), [c.text for c in e.causes]) for e in impacts] == expected


@rows(
    "kind, name, verdict, summary",
    addresses=("Monitor", "vms", "predicted", "2 targets"),
    service_entry=("ServiceEntry", "db", "predicted", "3 targets"),
    machine_behind_it=("WorkloadEntry", "a", "predicted", "1 target"),
    pods_behind_it=("Deployment", "db", "predicted", "1 target"),
    no_backend=(
        "ServiceEntry",
        "none",
        "not-scraped",
        "nothing to scrape: it has neither endpoints nor a workloadSelector",
    ),
)
def test_explain(kind, name, verdict, summary):
    others = [machine("b", "192.0.2.2"), entry("none", annotations=ASKS), deployment("db")]
    found = analysed(spec(addresses=["192.0.2.9", "vm.example.com"]), *SELECTED, *others)
    told = explain(Ref(kind, "shop", name), found.prediction, found.findings)
    assert (told.verdict, told.summary) == (verdict, summary)
