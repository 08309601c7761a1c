"""Generated Probes: what asks for one, what it looks like, and when it is held or deleted."""

import pytest
from pydantic import ValidationError

from scrapeplan.errors import InputError, RemoteError
from scrapeplan.features.sd.discovering import TargetGroupBuilder
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.analysis import analyse
from scrapeplan.plan import names
from tests.builders import as_yaml, deployment, manifest, plan, probe, rows, scrapeplan, service
from tests.features.diff.comparing import compare
from tests.pipeline import stacks
from tests.pipeline.stacks import inputs_of, up
from tests.probes import ASKS_FOR_PROBE, PROBER

WEB = Ref("Service", "shop", "web")
NAME = names.object_name(WEB)
SCRAPE = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
PORTS = [{"name": "http", "port": 80}, {"name": "admin", "port": 81}]
CHART = {"app": "web", "job": "kubernetes-services", "namespace": "shop", "service": "web"}
SITE = "https://shop.example"


def spec(name="web", **fields):
    return manifest("scrapeplan/v1", "Monitor", name, spec=fields)


def kinds_of(planned):
    return [each.ref.kind for each in planned.objects]


def test_the_probe_of_an_annotated_service():
    defaults = {"interval": "1m", "honorLabels": True, "sampleLimit": 9, "bodySizeLimit": "1MB"}
    annotated = service(annotations=ASKS_FOR_PROBE, ports=PORTS)
    (found,) = plan(annotated, prober=PROBER, owner="us", endpointDefaults=defaults).objects
    assert found.body == {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "Probe",
        "metadata": {
            "name": "web-metrics-" + NAME[-6:],
            "namespace": "shop",
            "labels": {"scrapeplan/owner": "us"},
            "annotations": {"scrapeplan/subject": "service/web"},
        },
        "spec": {
            "jobName": "kubernetes-services",
            "prober": {"url": "blackbox:9115", "path": "/probe"},
            "module": "http_2xx",
            "targets": {
                "staticConfig": {
                    "static": ["web.shop.svc:80", "web.shop.svc:81"],
                    "labels": {"app": "web", "namespace": "shop", "service": "web"},
                }
            },
            "interval": "1m",
            "sampleLimit": 9,
        },
    }


@rows(
    "annotations, settings, kinds, checks",
    probe_alone=(ASKS_FOR_PROBE, {}, ["Probe"], []),
    beside_a_scrape=(ASKS_FOR_PROBE | SCRAPE, {}, ["Probe", "ServiceMonitor"], []),
    no_prober=(ASKS_FOR_PROBE | SCRAPE, {"prober": None}, ["ServiceMonitor"], []),
    convention_off=(ASKS_FOR_PROBE, {"conventions": ["scrapeplan"]}, [], []),
    other_namespace=(ASKS_FOR_PROBE, {"namespaces": ["ops"]}, [], []),
    ignored=(ASKS_FOR_PROBE | {"scrapeplan/ignore": "true"}, {}, [], []),
    off=({"prometheus.io/probe": "false"}, {}, [], []),
    pushgateway=({"prometheus.io/probe": "pushgateway"}, {}, [], []),
    capitals=({"prometheus.io/probe": "True"}, {}, ["Probe"], ["annotation/loose"]),
    unquoted=({"prometheus.io/probe": True}, {}, ["Probe"], ["annotation/loose"]),
    broken_scrape=(ASKS_FOR_PROBE | {"scrapeplan/endpoints": "["}, {}, [], ["annotation/invalid"]),
)
def test_what_the_annotation_generates(annotations, settings, kinds, checks):
    found = plan(deployment(), service(annotations=annotations), **{"prober": PROBER} | settings)
    assert (kinds_of(found), [each.check for each in found.findings]) == (kinds, checks)


def probed(*objects, **settings):
    inputs = inputs_of(objects, [], **{"prober": PROBER} | settings)
    targets = analyse(inputs, planning.make_plan(inputs)).prediction.targets
    return [(each.probed, dict(each.labels)) for each in targets if each.probed]


def on(*targets, **labels):
    return [(each, {"instance": each} | labels) for each in targets]


OWN = {"job": "web-probe", "namespace": "shop"}


@rows(
    "fields, expected",
    every_port=(
        {"services": ["web"], "probe": True},
        on("web.shop.svc:80", "web.shop.svc:81", **CHART),
    ),
    named_port_and_path=(
        {"services": ["web"], "probe": {"port": "admin", "path": "/up?a=b"}},
        on("http://web.shop.svc:81/up?a=b", **CHART),
    ),
    job_and_labels=(
        {"services": ["web"], "probe": {"port": 80}, "job": "a$1", "labels": {"app": "b"}},
        on("web.shop.svc:80", **CHART | {"job": "a$1", "app": "b"}),
    ),
    job_is_the_scrapes=(
        {"services": ["web"], "probe": {"port": 80}, "job": "a", "endpoints": [{"port": 1}]},
        on("web.shop.svc:80", **CHART),
    ),
    urls=({"probe": {"targets": [SITE, SITE]}}, on(SITE, **OWN)),
    urls_beside_a_workload=(
        {"workloads": ["deploy/web"], "endpoints": [{"port": 1}], "probe": {"targets": [SITE]}},
        on(SITE, **OWN),
    ),
    addresses=(
        {"addresses": ["192.0.2.1", "db.example:5432"], "probe": {"port": 22, "job": "tcp"}},
        on("192.0.2.1:22", "db.example:5432", **OWN | {"job": "tcp"}),
    ),
    ipv6=(
        {"addresses": ["2001:db8::1"], "probe": {"scheme": "https"}},
        on("https://[2001:db8::1]", **OWN),
    ),
    switched_off=({"services": ["web"], "probe": False, "endpoints": [{"port": 1}]}, []),
)
def test_what_a_spec_probes(fields, expected):
    assert probed(deployment(), service(ports=PORTS), spec(**fields)) == expected


def test_the_labels_of_a_service_win_as_in_the_chart_and_ours_are_left_out():
    labels = {"job": "j", "instance": "i", "service": "s", "a.b/c": "d", "scrapeplan/monitor": "m"}
    expected = {"a_b_c": "d", "instance": "i", "job": "j", "namespace": "shop", "service": "web"}
    assert probed(service(annotations=ASKS_FOR_PROBE, labels=labels)) == [
        ("web.shop.svc:80", expected)
    ]


@rows(
    "fields, message",
    neither=({"services": ["web"]}, "spec.endpoints: missing"),
    no_subject=({"probe": {}}, "spec.probe: has nothing to probe"),
    a_workload=({"workloads": ["deploy/web"], "probe": {}}, "spec.probe: has nothing to probe"),
    named_in_vain=(
        {"services": ["web"], "probe": {"targets": [SITE]}},
        "spec.services: neither scraped nor probed",
    ),
    path_for_urls=(
        {"probe": {"targets": [SITE], "path": "/a"}},
        "spec.probe.path: does not apply to targets",
    ),
    named_port_of_an_address=(
        {"addresses": ["db.example"], "probe": {"port": "sql"}},
        "spec.probe.port: must be a number",
    ),
    misspelt=({"services": ["web"], "probe": {"modul": "a"}}, 'Did you mean "module"?'),
    a_template=({"probe": {"targets": ["https://{{ host }}"]}}, "spec.probe.targets[0]: "),
)
def test_a_broken_spec(fields, message):
    with pytest.raises(InputError, match=r"^app\.yaml:\d+: ") as caught:
        plan(service(), spec(**fields), prober=PROBER)
    assert message in str(caught.value)


@rows("url", a_url="http://blackbox:9115", a_path="blackbox/probe", a_port="blackbox:0")
def test_a_prober_that_the_operator_would_reject_is_refused(url):
    with pytest.raises(ValidationError):
        plan(service(), prober={"url": url})


ASKING = spec(services=["web"], probe={})


@rows(
    "after, settings, check",
    prober_removed=([service(), ASKING], {"prober": None}, "intent/unsupported"),
    unknown_port=(
        [service(), spec(services=["web"], probe={"port": 9102})],
        {},
        "intent/unknown-port",
    ),
    no_ports=([service(ports=[]), ASKING], {}, "intent/unsupported"),
    two_specs=(
        [service(), ASKING, spec("b", services=["web"], probe={"module": "m"})],
        {},
        "intent/conflict",
    ),
    defined_twice=([service(ports=PORTS), service(), ASKING], {}, "input/ambiguous"),
    rejected=(
        [service(), spec(services=["web"], probe={"interval": "1s", "scrapeTimeout": "2s"})],
        {},
        "intent/rejected",
    ),
)
def test_a_broken_request_keeps_its_probe(after, settings, check):
    cluster, state = up([service(), ASKING], prober=PROBER)
    found = planning.make_plan(inputs_of(after, cluster, **{"prober": PROBER} | settings), state)
    assert (found.refs("hold"), kinds_of(found)) == ({Ref("Probe", "shop", NAME)}, ["Probe"])
    assert [each.check for each in found.findings if each.severity == "error"] == [check]


def test_a_spec_wins_over_the_annotation_and_keeps_the_name():
    asked = spec(services=["web"], probe={"module": "tcp"})
    found = plan(service(annotations=ASKS_FOR_PROBE), asked, prober=PROBER)
    assert [(each.ref.name, each.spec["module"]) for each in found.objects] == [(NAME, "tcp")]
    assert [each.check for each in found.findings] == ["intent/overridden"]


def test_with_no_stack_a_prober_is_assumed_for_a_spec_alone():
    found = plan(service(), service("b", ASKS_FOR_PROBE), ASKING)
    assert [each.ref.name for each in found.objects] == [NAME]
    assert [each.check for each in found.findings] == ["intent/assumed-prober"]


def test_without_the_right_to_list_probes_only_their_subjects_are_held():
    files = [service(annotations=ASKS_FOR_PROBE), service("b", SCRAPE)]
    inputs = inputs_of(files, files, forbidden=["Probe"], prober=PROBER)
    found = planning.make_plan(inputs)
    assert (found.held_subjects, kinds_of(found)) == ({WEB}, ["ServiceMonitor"])
    # Pulumi would delete the ones in its state, since they cannot be copied from the cluster.
    with pytest.raises(RemoteError, match="does not let us list probes"):
        planning.make_plan(inputs, up(files, prober=PROBER)[1])


@rows(
    "annotations, settings, kind",
    setting_removed=(ASKS_FOR_PROBE | SCRAPE, {"prober": None}, "probe"),
    probes_removed=(SCRAPE, {}, "probe"),
    scrapes_removed=(ASKS_FOR_PROBE, {}, "servicemonitor"),
)
def test_the_guard_counts_a_probe_and_a_scrape_apart(annotations, settings, kind):
    def services(asked):
        return [service(f"s{i}", asked) for i in range(6)]

    cluster, state = up(services(ASKS_FOR_PROBE | SCRAPE), prober=PROBER)
    inputs = inputs_of(services(annotations), cluster, **{"prober": PROBER} | settings)
    stop = planning.make_plan(inputs, state).stop
    assert "would lose 6 of 12 monitors" in stop
    assert f" {kind}/shop/s0-metrics-" in stop


def test_prune_removes_a_probe_that_nothing_asks_for_and_no_hand_written_one():
    cluster, _ = up([service(annotations=ASKS_FOR_PROBE | SCRAPE)], prober=PROBER)
    cluster.append(probe(staticConfig={"static": [SITE]}))
    found = stacks.leftovers(inputs_of([service(annotations=SCRAPE)], cluster, prober=PROBER))
    assert [each.ref for each in found.objects] == [Ref("Probe", "shop", NAME)]


@rows(
    "before, after, lost, cause",
    annotation_removed=(
        [service(annotations=ASKS_FOR_PROBE)],
        [service()],
        [(WEB, "web.shop.svc:80")],
        'the annotation prometheus.io/probe of service/shop/web ("true") was removed',
    ),
    port_removed=(
        [service(annotations=ASKS_FOR_PROBE, ports=PORTS)],
        [service(annotations=ASKS_FOR_PROBE, ports=PORTS[:1])],
        [(WEB, "web.shop.svc:81")],
        "spec.ports[1] of service/shop/web",
    ),
    spec_narrowed=(
        [service(ports=PORTS), ASKING],
        [service(ports=PORTS), spec(services=["web"], probe={"port": 80})],
        [(WEB, "web.shop.svc:81")],
        "spec.probe.port of monitor/shop/web (80) was added",
    ),
    url_removed=(
        [spec(probe={"targets": [SITE, "b"]})],
        [spec(probe={"targets": ["b"]})],
        [(Ref("Monitor", "shop", "web"), SITE)],
        "spec.probe.targets[0] of monitor/shop/web",
    ),
)
def test_diff_names_the_lost_host_and_its_cause(before, after, lost, cause):
    (impact,) = compare(before, after, prober=PROBER).impacts
    assert impact.effect == "lost"
    assert [(impact.object, each.target.probed) for each in impact.changes] == lost
    assert impact.causes[0].text.startswith(cause)


def test_a_probe_that_takes_over_from_a_hand_written_one_loses_nothing():
    written = probe(spec={"module": "http_2xx"}, staticConfig={"static": ["web.shop.svc:80"]})
    report = compare([service(), written], [service(annotations=ASKS_FOR_PROBE)], prober=PROBER)
    assert [each.effect for each in report.impacts] == ["changed"]


@rows("forbidden", with_the_right=[], without=["Probe"])
def test_sd_hands_on_the_probe(forbidden):
    files = [service(annotations=ASKS_FOR_PROBE)]
    found = TargetGroupBuilder().discover(inputs_of(files, files, forbidden, prober=PROBER))
    labels = CHART | {
        "__meta_scrapeplan_job": "scrapeplan",
        "__metrics_path__": "/probe",
        "__param_module": "http_2xx",
        "__param_target": "web.shop.svc:80",
        "__scheme__": "http",
        "instance": "web.shop.svc:80",
    }
    group = {"targets": ["blackbox:9115"], "labels": labels}
    assert found.groups == {Ref("Probe", "shop", NAME): [group]}


@rows(
    "asked, scrape, code, said",
    service=("svc/shop/web", {}, 0, "target=web.shop.svc%3A80"),
    spec=("monitor/shop/web", {}, 0, "target=web.shop.svc%3A80"),
    failing_scrape=(
        "svc/shop/web",
        SCRAPE,
        1,
        "1 target, but the Service shop/web selects no pods",
    ),
)
def test_explain(capsys, tmp_path, asked, scrape, code, said):
    pods = deployment(labels={"app": "wbe"})
    (file := tmp_path / "app.yaml").write_text(as_yaml(pods, service(annotations=scrape), ASKING))
    result, out, _ = scrapeplan(capsys, "explain", asked, "-f", file)
    assert (result, said in out) == (code, True), out
