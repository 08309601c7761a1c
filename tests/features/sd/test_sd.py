import json
import os
import re
import socket
from pathlib import Path

import pytest
import urllib3
import yaml

from scrapeplan.errors import InputError
from scrapeplan.features.sd import folders, jobs, serving
from scrapeplan.features.sd.discovering import TargetGroupBuilder
from scrapeplan.features.sd.records import Discovery
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import http_server
from tests.builders import (
    as_yaml,
    deployment,
    inventory,
    namespace,
    plan,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.external import entry, spec
from tests.targets.running import cluster, endpoints_of, pod_of

SETTINGS = Settings(sources=[Source(cluster=True)])
APP = [deployment(), pod_of(deployment()), service()]
WEB = Ref("ServiceMonitor", "shop", "web")
OWN_JOB = "scrapeplan/serviceMonitor/shop/web/0"
LABELS = {
    "__meta_scrapeplan_job": "scrapeplan",
    "__metrics_path__": "/metrics",
    "__scheme__": "http",
    "container": "app",
    "endpoint": "metrics",
    "instance": "10.0.0.1:9102",
    "job": "web",
    "namespace": "shop",
    "pod": "web-abc-1",
    "service": "web",
}


def discover(*objects, discoverer=None, files=None, **facts):
    live = cluster(namespace(), *objects, **facts)
    sources = inventory(*files) if files else live
    return (discoverer or TargetGroupBuilder()).discover(Inputs(SETTINGS, sources, live))


def monitor(fields=None, **endpoint):
    return service_monitor(endpoints=[{"port": "metrics"} | endpoint], **fields or {})


def asking(endpoints='[{"port": 9102}]'):
    return deployment(annotations={"scrapeplan/endpoints": endpoints})


def addresses(found):
    return [address for group in found.all_groups for address in group["targets"]]


def setting(name, value):
    return {"relabelings": [{"targetLabel": name, "replacement": value}]}


@rows(
    ("endpoint", "labels", "checks"),
    no_interval_unless_set=({}, {}, []),
    path_scheme_and_parameter=(
        {"path": "/a?b", "scheme": "https", "params": {"q": ["x y&z"]}},
        {"__metrics_path__": "/a?b", "__scheme__": "https", "__param_q": "x y&z"},
        [],
    ),
    interval_with_a_timeout_that_fits=(
        {"interval": "5s"},
        {"__scrape_interval__": "5s", "__scrape_timeout__": "5s"},
        [],
    ),
    relabelled_interval=(
        setting("__scrape_interval__", "2m"),
        {"__scrape_interval__": "2m", "__scrape_timeout__": "10s"},
        [],
    ),
    relabelled_parameter=(setting("__param_module", "tcp"), {"__param_module": "tcp"}, []),
    refused_name=(setting("a.b", "c"), {}, ["sd/label-name"]),
    parameter_that_is_no_label_name=(
        {"params": {"match[]": ["up"]}},
        {"__meta_scrapeplan_job": OWN_JOB},
        ["sd/not-carried"],
    ),
)
def test_a_target_keeps_what_labels_can_carry(endpoint, labels, checks):
    found = discover(*APP, monitor(**endpoint))
    assert found.groups == {WEB: [{"targets": ["10.0.0.1:9102"], "labels": LABELS | labels}]}
    assert [each.check for each in found.findings] == checks


def test_prometheus_3_may_have_any_label_name():
    found = discover(
        *APP, monitor(**setting("a.b", "c")), discoverer=TargetGroupBuilder(utf8_labels=True)
    )
    assert (found.all_groups[0]["labels"], found.findings) == (LABELS | {"a.b": "c"}, ())


KEY = {"name": "login", "key": "k"}
FILE = "/etc/prometheus/secrets/shop/login/k"


@rows(
    ("written", "job", "settings"),
    shared_limits=(
        monitor({"sampleLimit": 5}, honorLabels=True),
        "scrapeplan/honor_labels/sample_limit=5",
        {"honor_labels": True, "sample_limit": 5},
    ),
    limit_of_a_pool=(monitor({"targetLimit": 5}), OWN_JOB, {"target_limit": 5}),
    basic_auth=(
        monitor(basicAuth={"username": KEY, "password": KEY}),
        OWN_JOB,
        {"basic_auth": {"username_file": FILE, "password_file": FILE}},
    ),
    token=(monitor(bearerTokenSecret=KEY), OWN_JOB, {"authorization": {"credentials_file": FILE}}),
    authorization=(
        monitor(authorization={"type": "Token", "credentials": KEY}),
        OWN_JOB,
        {"authorization": {"type": "Token", "credentials_file": FILE}},
    ),
    oauth2=(
        monitor(oauth2={"clientId": {"secret": KEY}, "clientSecret": KEY, "tokenUrl": "http://t"}),
        OWN_JOB,
        {"oauth2": {"client_id": "FILL-IN", "client_secret_file": FILE, "token_url": "http://t"}},
    ),
    tls=(
        monitor(tlsConfig={"ca": {"configMap": KEY}, "cert": {"secret": KEY}, "keySecret": KEY}),
        OWN_JOB,
        {
            "tls_config": {
                "ca_file": "/etc/prometheus/configmaps/shop/login/k",
                "cert_file": FILE,
                "key_file": FILE,
            }
        },
    ),
    proxy_without_its_password=(
        monitor(proxyUrl="http://me:s3cret@proxy:1"),
        OWN_JOB,
        {"proxy_url": "http://FILL-IN@proxy:1"},
    ),
    several_values=(monitor(params={"a": ["1", "2"]}), OWN_JOB, {"params": {"a": ["1", "2"]}}),
    metric_relabelings=(
        monitor(metricRelabelings=[{"action": "LabelDrop", "regex": "id"}]),
        OWN_JOB,
        {"metric_relabel_configs": [{"regex": "id", "action": "labeldrop"}]},
    ),
)
def test_what_labels_cannot_carry_goes_into_a_job(written, job, settings):
    found = discover(*APP, written)
    assert found.jobs == {**jobs.ALWAYS_PRINTED, job: settings}
    assert found.all_groups[0]["labels"]["__meta_scrapeplan_job"] == job
    assert [each.check for each in found.findings] == ["sd/not-carried"]


@rows(
    ("label", "job"),
    plain=("scrapeplan", "scrapeplan"),
    own=("scrapeplan/a.b", "scrapeplan/a.b"),
    not_pasted_yet=("scrapeplan/a-b", "scrapeplan"),
)
def test_exactly_one_job_takes_each_target(label, job):
    configs = jobs.scrape_configs({**jobs.ALWAYS_PRINTED, "scrapeplan/a.b": {}}, {})
    rules = {each["job_name"]: each["relabel_configs"][0] for each in configs}
    assert [
        name
        for name, rule in rules.items()
        if bool(re.fullmatch(rule["regex"], label)) == (rule["action"] == "keep")
    ] == [job]


def rendered(**fields):
    return [each.body for each in plan(spec(**fields)).objects]


def cut_off():
    endpoints = endpoints_of("web", APP[1])
    endpoints["metadata"]["annotations"] = {"endpoints.kubernetes.io/over-capacity": "truncated"}
    return endpoints


@rows(
    ("objects", "options", "expected"),
    planned_with_no_crd=(
        [asking(), pod_of(asking())],
        {"unserved": frozenset({"ServiceMonitor", "PodMonitor"})},
        ["10.0.0.1:9102"],
    ),
    whatever_a_prometheus_object_selects=(
        [*APP, monitor(), prometheus(serviceMonitorSelector=None), prometheus("other", shards=2)],
        {},
        ["10.0.0.1:9102"],
    ),
    pods_as_they_run_not_as_files_will_have_them=(
        [*APP[:2], service(ports=[{"name": "metrics", "port": 80, "targetPort": "metrics"}])],
        {"files": [deployment(ports={"metrics": 1}), monitor()]},
        ["10.0.0.1:9102"],
    ),
    beyond_the_capacity_of_endpoints=(
        [*APP, pod_of(deployment(), 2), cut_off(), monitor()],
        {},
        ["10.0.0.1:9102", "10.0.0.2:9102"],
    ),
    rendered_from_a_spec_that_is_not_read=(
        [*APP, *rendered(addresses=["192.0.2.1", "vm.example.com"])],
        {},
        ["vm.example.com:9100", "192.0.2.1:9100"],
    ),
    rendered_from_a_spec_that_has_changed=(
        [*APP, *rendered(addresses=["192.0.2.1", "vm.example.com"])],
        {"files": [spec(addresses=["192.0.2.2"])]},
        ["192.0.2.2:9100"],
    ),
    another_namespace=([*APP, monitor()], {"discoverer": TargetGroupBuilder("other")}, []),
)
def test_which_targets_there_are(objects, options, expected):
    assert addresses(discover(*objects, **options)) == expected


def test_a_request_that_breaks_is_held_and_follows_its_pods_until_it_is_withdrawn():
    discoverer, pods = TargetGroupBuilder(), [pod_of(deployment(), n) for n in (1, 2)]
    states = [(asking(), pods[0]), (asking("[{"), *pods), (asking("[{"), pods[1]), APP]
    assert [addresses(discover(*each, discoverer=discoverer)) for each in states] == [
        ["10.0.0.1:9102"],
        ["10.0.0.1:9102", "10.0.0.2:9102"],
        ["10.0.0.2:9102"],
        [],
    ]


def test_no_request_is_held_for_labels_that_only_the_operator_needs():
    policies = {"enforcement": "mandatory", "requiredLabels": ["release"]}
    policies["rules"] = {"sample-limit": "disabled"}
    settings = Settings.model_validate({"sources": [{"cluster": True}], "policies": policies})
    server = prometheus(serviceMonitorSelector={"matchLabels": {"release": "kps"}})
    live = cluster(namespace(), asking(), pod_of(asking()), server)
    found = TargetGroupBuilder().discover(Inputs(settings, live, live))
    assert (addresses(found), found.findings) == (["10.0.0.1:9102"], ())


def test_an_empty_cluster_is_refused_at_the_start_and_later():
    with pytest.raises(InputError, match="no workload or Service"):
        discover(discoverer=(discoverer := TargetGroupBuilder()))
    assert addresses(discover(*APP, monitor(), discoverer=discoverer)) == ["10.0.0.1:9102"]
    with pytest.raises(InputError, match="no workload or Service"):
        discover(discoverer=discoverer)


def discovery(*refs, group="a"):
    return Discovery({ref: [{"targets": [group]}] for ref in refs}, {}, frozenset(), ())


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_only_our_files_are_touched_and_only_on_change(tmp_path):
    others = {"mine.json": "1", "mine.scrapeplan.json": "2", "servicemonitor_shop_web.json": "3"}
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    elsewhere = WEB._replace(namespace="other")
    assert folders.write(tmp_path, discovery(WEB, elsewhere)) == (2, 0)
    file = tmp_path / "servicemonitor_shop_web.scrapeplan.json"
    first = file.stat()
    assert first.st_mode == (tmp_path / "mine.json").stat().st_mode
    assert folders.write(tmp_path, discovery(WEB), namespace="shop") == (0, 0)
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (first.st_ino, first.st_mtime_ns)
    with file.open() as reader:
        assert folders.write(tmp_path, discovery(WEB, group="b")) == (1, 1)
        assert json.load(reader) == [{"targets": ["a"]}]
    assert folders.write(tmp_path, discovery()) == (0, 1)
    assert contents(tmp_path) == others


def test_any_name_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../a", "a_b", "a-b", "A-b", "x" * 253, "x" * 252]
    refs = [Ref("ServiceMonitor", "n" * 63, name) for name in names]
    assert folders.write(tmp_path, discovery(*refs)) == (6, 0)
    assert folders.write(tmp_path, discovery()) == (0, 6)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    folders.write(tmp_path, discovery(WEB))
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        folders.write(tmp_path, discovery(WEB, group="b"))
    assert contents(tmp_path) == before


def test_the_server_fails_until_it_knows_and_then_gives_the_groups():
    with serving.serving("0") as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert urllib3.request("GET", server.url, retries=False).status == 503
        server.publish(discovery(WEB))
        answer = urllib3.request("GET", server.url)
    assert answer.headers["Content-Type"] == "application/json"
    assert answer.json() == [{"targets": ["a"]}]


@rows(
    ("address", "expected"),
    no_host=(":80", ("127.0.0.1", 80)),
    every_interface=("0.0.0.0:80", ("0.0.0.0", 80)),
    ipv6=("[::1]:80", ("[::1]", 80)),
)
def test_addresses_to_listen_on(address, expected):
    assert http_server.host_and_port(address) == expected


@pytest.fixture
def sd(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(objects, *arguments):
        Path("app.yaml").write_text(as_yaml(*objects))
        return scrapeplan(capsys, "sd", "-f", "app.yaml", *arguments)

    return run


def test_the_command_prints_the_targets_or_writes_them_and_prints_the_jobs(sd, tmp_path):
    groups = [{"targets": ["10.0.0.1:9102"], "labels": LABELS}]
    code, out, err = sd([*APP, monitor()])
    assert (code, json.loads(out), err) == (0, groups, "1 target of 1 monitor.\n")
    code, pasted, err = sd([*APP, monitor()], "--dir", "out")
    assert (code, err) == (0, "1 target of 1 monitor. 1 file written, 0 removed.\n")
    assert contents(tmp_path / "out") == {"servicemonitor_shop_web.scrapeplan.json": out}
    source = {"file_sd_configs": [{"files": [f"{tmp_path}/out/*.scrapeplan.json"]}]}
    rule = {"source_labels": ["__meta_scrapeplan_job"], "regex": "scrapeplan/honor_labels"}
    assert yaml.safe_load(pasted)["scrape_configs"] == [
        {"job_name": "scrapeplan", **source, "relabel_configs": [rule | {"action": "drop"}]},
        {
            "job_name": "scrapeplan/honor_labels",
            **source,
            "relabel_configs": [rule | {"action": "keep"}],
            "honor_labels": True,
        },
    ]


def test_a_broken_request_keeps_its_file(sd, tmp_path):
    assert sd([asking(), APP[1]], "--dir", "out")[0] == 0
    before = contents(tmp_path / "out")
    assert sd([asking("[{"), APP[1]], "--dir", "out")[0] == 1
    assert (len(before), contents(tmp_path / "out")) == (1, before)


def test_a_broken_entry_keeps_the_file_of_each_endpoint(sd, tmp_path):
    def asked(endpoints):
        return [entry(annotations={"scrapeplan/endpoints": endpoints}, resolution="DNS")]

    assert sd(asked("[{port: 1}, {port: 2}]"), "--dir", "out")[0] == 0
    before = contents(tmp_path / "out")
    assert sd(asked("[{"), "--dir", "out")[0] == 1
    assert (len(before), contents(tmp_path / "out")) == (2, before)


def test_an_error_that_holds_nothing_keeps_no_file(sd, tmp_path):
    endpoints = [{"port": 1}, {"port": 2}]
    sd([spec(addresses=["192.0.2.1:1", "vm.example.com:2"], endpoints=endpoints)], "--dir", "out")
    assert len(contents(tmp_path / "out")) == 2
    later = spec(addresses=["127.0.0.1:1", "vm.example.com:2"], endpoints=endpoints)
    assert sd([later], "--dir", "out")[0] == 1
    assert [name.partition("_")[0] for name in contents(tmp_path / "out")] == ["scrapeconfig"]


def test_manifests_alone_give_no_address_and_say_so(sd):
    code, out, err = sd([asking()], "-o", "json")
    assert (code, out) == (0, "[]\n")
    assert "only the cluster knows the addresses of deployment/shop/web [sd/incomplete]" in err


@rows(
    ("arguments", "code", "words"),
    nowhere=(["--watch"], 2, "Give --dir DIR or --listen PORT"),
    json_for_ever=(["--listen", "0", "-o", "json"], 2, "prints the targets once"),
    bad_address=(["--listen", "host"], 2, "Give PORT or HOST:PORT"),
    folder_cannot_be=(["--dir", f"{os.devnull}/out"], 2, "/out cannot be written"),
    folder_among_sources=(["-f", ".", "--dir", "out"], 2, "--dir: out is within the source ."),
    unset_variable_as_namespace=(["-n", "", "--dir", "out"], 2, "is not a namespace name"),
    no_cluster=(["--cluster", "--dir", "out", "--watch"], 4, "There is no kubeconfig"),
)
def test_what_cannot_work_is_refused(sd, tmp_path, arguments, code, words):
    found, out, err = sd([*APP, monitor()], *arguments)
    assert (found, out, words in err) == (code, "", True), err
    assert list(contents(tmp_path)) == ["app.yaml"]


def test_a_port_in_use_is_refused(sd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = sd(APP, "--listen", port := taken.getsockname()[1])
    message = f"cannot listen on 127.0.0.1:{port} (Address already in use). Choose another address."
    assert (code, err) == (2, f"error: --listen: {message}\n")
