import json

import pytest

from scrapeplan.errors import InputError
from scrapeplan.intents import precedence
from scrapeplan.inventory.resources import Ref
from tests.builders import as_yaml, deployment, inventory, manifest, monitor_spec, rows, service

NATIVE, RANCHER = "scrapeplan/endpoints", "field.cattle.io/workloadMetrics"
SCRAPE, PORT = "prometheus.io/scrape", "prometheus.io/port"
ALL = ("scrapeplan", "rancher", "prometheus.io")
HELD = "held"
SLOW = {"interval": "5m", "scrapeTimeout": "30s"}


def read(*objects, conventions=ALL):
    """Each subject's scrapes as (port, fields), and the ids of all findings."""
    intents, findings = precedence.read(inventory(*objects), conventions)
    scrapes = {
        str(each.subject.ref): [(s.port, s.fields) for s in each.scrapes] or HELD
        for each in intents
    }
    return scrapes, sorted(f.check for f in [*findings, *(f for r in intents for f in r.findings)])


def on_workload(annotations, **fields):
    workload = deployment(**fields)
    workload["metadata"]["annotations"] = annotations
    return workload


LOOSE, INVALID = ["annotation/loose"], ["annotation/invalid"]


@rows(
    ("annotations", "scrapes", "checks"),
    none=({"other": "x"}, None, []),
    native_yaml=(
        {NATIVE: "- port: 1\n  path: m\n- port: Web"},
        [(1, {"path": "/m"}), ("web", {})],
        [],
    ),
    native_json=({NATIVE: '[{"port": "80", "scheme": " HTTPS"}]'}, [(80, {"scheme": "https"})], []),
    native_single=({NATIVE: "port: 1"}, [(1, {})], []),
    native_not_quoted=({NATIVE: [{"port": 1}]}, [(1, {})], LOOSE),
    native_empty_list=({NATIVE: "[]"}, None, []),
    native_unquoted_text=(
        {NATIVE: "[{port: 1, params: {a: [NO, 1.10, 010]}, honorLabels: yes}]"},
        [(1, {"params": {"a": ["NO", "1.10", "010"]}, "honorLabels": True})],
        [],
    ),
    native_query_in_the_path=({NATIVE: '[{port: 1, path: "/m?a=b"}]'}, HELD, INVALID),
    native_lone_surrogate=({NATIVE: '[{"port": "\\ud800"}]'}, HELD, INVALID),
    prometheus_url_as_path=({SCRAPE: "true", "prometheus.io/path": "http://x/m"}, HELD, INVALID),
    prometheus_misspelt_switch=({"prometheus.io/Scrape": "true"}, HELD, ["annotation/misspelt"]),
    prometheus_misspelt_port=(
        {SCRAPE: "true", f"{PORT}s": "1"},
        [(9102, {})],
        ["annotation/misspelt"],
    ),
    prometheus_other_keys=({"prometheus.io/probe": "true", "prometheus.io/ports": "1"}, None, []),
    native_blank=({NATIVE: ""}, HELD, INVALID),
    native_cut_short=({NATIVE: "[{port: 1"}, HELD, INVALID),
    native_no_port=({NATIVE: "[{path: /m}]"}, HELD, INVALID),
    native_port_out_of_range=({NATIVE: "[{port: 65536}]"}, HELD, INVALID),
    native_port_true=({NATIVE: "[{port: true}]"}, HELD, INVALID),
    native_fractional_interval=({NATIVE: "[{port: 1, interval: 1.5s}]"}, HELD, INVALID),
    misspelt_key=({"scrapeplan/endpoint": "[{port: 1}]"}, HELD, INVALID),
    ignored=({NATIVE: "[{port", "scrapeplan/ignore": "True"}, None, []),
    not_ignored=({NATIVE: "[{port: 1}]", "scrapeplan/ignore": "false"}, [(1, {})], []),
    unclear_ignore=({NATIVE: "[{port: 1}]", "scrapeplan/ignore": "maybe"}, HELD, INVALID),
    rancher=(
        {RANCHER: '[{"port": 1, "path": "/m", "schema": "HTTPS"}]'},
        [(1, {"path": "/m", "scheme": "https"})],
        [],
    ),
    rancher_blank_fields=({RANCHER: '[{"Port": 1, "path": "", "schema": ""}]'}, [(1, {})], []),
    rancher_scheme=(
        {RANCHER: '[{"port": 1, "scheme": "https"}]'},
        [(1, {"scheme": "https"})],
        LOOSE,
    ),
    rancher_as_yaml=({RANCHER: "[{port: 1}]"}, [(1, {})], LOOSE),
    rancher_quoted_port=({RANCHER: '[{"port": "1"}]'}, [(1, {})], LOOSE),
    rancher_no_port=({RANCHER: '[{"path": "/m"}]'}, HELD, INVALID),
    rancher_empty_list=({RANCHER: "[]"}, None, []),
    prometheus=(
        {
            SCRAPE: "true",
            PORT: "1",
            "prometheus.io/path": "m",
            "prometheus.io/scheme": "https",
            "prometheus.io/param-a-b": "c",
        },
        [(1, {"path": "/m", "scheme": "https", "params": {"a_b": ["c"]}})],
        [],
    ),
    prometheus_off=({SCRAPE: "false", PORT: "x!"}, None, []),
    prometheus_dotted_key=({"prometheus.io.scrape": "true"}, [(9102, {})], []),
    prometheus_blank_port=({SCRAPE: "true", PORT: ""}, [(9102, {})], []),
    prometheus_slow_beats_false=(
        {SCRAPE: "false", "prometheus.io/scrape_slow": "true"},
        [(9102, SLOW)],
        [],
    ),
    prometheus_letter_case=({SCRAPE: "True "}, [(9102, {})], LOOSE),
    prometheus_not_quoted=({SCRAPE: True, PORT: 1}, [(1, {})], LOOSE * 2),
    prometheus_port_name=({SCRAPE: "true", PORT: "metrics"}, [("metrics", {})], LOOSE),
    prometheus_port_list=({SCRAPE: "true", PORT: "1, 2"}, [(1, {}), (2, {})], LOOSE),
    prometheus_bad_port=({SCRAPE: "true", PORT: "{{ .port }}"}, HELD, INVALID),
    prometheus_bad_scheme=({SCRAPE: "true", "prometheus.io/scheme": "ftp"}, HELD, INVALID),
    prometheus_bad_switch=({SCRAPE: "ture"}, HELD, INVALID),
    first_row_wins=(
        {SCRAPE: "true", RANCHER: '[{"port": 2}]', NATIVE: "[{port: 1}]"},
        [(1, {})],
        ["intent/overridden"] * 2,
    ),
    a_broken_winner_does_not_fall_back=(
        {SCRAPE: "true", NATIVE: "["},
        HELD,
        [*INVALID, "intent/overridden"],
    ),
)
def test_pod_template_annotations(annotations, scrapes, checks):
    expected = {"deployment/shop/web": scrapes} if scrapes else {}
    assert read(deployment(annotations=annotations)) == (expected, checks)


@rows(
    ("manifest", "scrapes", "checks"),
    several_pod_ports=(
        deployment("web", {SCRAPE: "true"}, {"b": 2, 1: 1}),
        [(1, {}), (2, {})],
        ["annotation/several-ports"],
    ),
    no_pod_port=(deployment("web", {SCRAPE: "true"}, {}), HELD, ["annotation/no-port"]),
    unnamed_service_port=(service("web", {SCRAPE: "true"}, [{"port": 80}]), [("", {})], []),
    udp_and_twin_service_ports=(
        service(
            "web",
            {SCRAPE: "true"},
            [
                {"name": "a", "port": 1},
                {"name": "b", "port": 2, "targetPort": 1},
                {"name": "c", "port": 3, "protocol": "UDP"},
            ],
        ),
        [("a", {})],
        [],
    ),
    native_on_the_workload=(on_workload({NATIVE: "[{port: 1}]"}), [(1, {})], []),
    prometheus_on_the_workload=(on_workload({SCRAPE: "true"}), HELD, ["annotation/misplaced"]),
    rancher_on_a_service=(
        service("web", {RANCHER: '[{"port": 1}]'}),
        HELD,
        ["annotation/misplaced"],
    ),
    the_same_in_both_places=(
        deployment("web", {SCRAPE: "true"})
        | {"metadata": on_workload({SCRAPE: "true"})["metadata"]},
        [(9102, {})],
        [],
    ),
)
def test_ports_and_placement(manifest, scrapes, checks):
    assert read(manifest) == ({f"{manifest['kind'].lower()}/shop/web": scrapes}, checks)


def test_an_opt_out_on_the_pods_beats_a_leftover_on_the_workload():
    workload = deployment(annotations={SCRAPE: "false"})
    workload["metadata"]["annotations"] = {SCRAPE: "true"}
    assert read(workload) == ({}, [])


def test_a_cron_jobs_job_template_is_the_wrong_place():
    job = {"metadata": {"annotations": {NATIVE: "[{port: 1}]"}}}
    cron = manifest("batch/v1", "CronJob", "web", spec={"jobTemplate": job})
    assert read(cron) == ({"cronjob/shop/web": HELD}, ["annotation/misplaced"])


def test_a_spec_keeps_unquoted_text_as_written():
    spec = as_yaml(monitor_spec()) + "  labels: {country: NO, release: 1.10}\n"
    (intent,), _ = precedence.read(inventory(deployment(), spec), ALL)
    rules = intent.scrapes[0].labelling["relabelings"]
    assert [rule["replacement"] for rule in rules] == ["web", "NO", "1.10"]


def test_a_convention_that_is_off_is_not_read():
    workload = deployment(annotations={SCRAPE: "true", RANCHER: "["})
    assert read(workload, conventions=["prometheus.io"]) == (
        {"deployment/shop/web": [(9102, {})]},
        [],
    )


def test_a_finding_names_the_annotation_line_and_the_fix():
    (intent,), _ = precedence.read(
        inventory(deployment(annotations={NATIVE: "[{port: 1, pth: /}]"})), ALL
    )
    (finding,) = intent.findings
    assert (finding.object, str(finding.location), finding.message, finding.fix) == (
        Ref("Deployment", "shop", "web"),
        "app.yaml:15",
        "scrapeplan/endpoints: [0].pth: unknown field",
        'Did you mean "path"?',
    )


def controlled(kind, name, owner, annotations=None, created="2026-01-01T00:00:00Z", replicas=1):
    api_version, owner_kind, owner_name = owner.split()
    workload = deployment(name, annotations, replicas=replicas) | {"kind": kind}
    reference = {
        "apiVersion": api_version,
        "kind": owner_kind,
        "name": owner_name,
        "controller": True,
    }
    workload["metadata"] |= {"ownerReferences": [reference], "creationTimestamp": created}
    return workload


ROLLOUT, LATER = "argoproj.io/v1alpha1 Rollout web", "2026-02-01T00:00:00Z"
ONE, TWO = {NATIVE: "[{port: 1}]"}, {NATIVE: "[{port: 2}]"}


@rows(
    ("objects", "expected"),
    a_deployments_replica_set=(
        [controlled("ReplicaSet", "web-1", "apps/v1 Deployment web", ONE)],
        {},
    ),
    the_newest_revision_counts=(
        [
            controlled("ReplicaSet", "web-a", ROLLOUT, TWO, LATER),
            controlled("ReplicaSet", "web-b", ROLLOUT, ONE),
        ],
        {"rollout/shop/web": [(2, {})]},
    ),
    a_rolled_back_revision_does_not=(
        [
            controlled("ReplicaSet", "web-a", ROLLOUT, TWO, LATER, 0),
            controlled("ReplicaSet", "web-b", ROLLOUT, ONE),
        ],
        {"rollout/shop/web": [(1, {})]},
    ),
    an_old_revision_keeps_nothing_alive=(
        [
            controlled("ReplicaSet", "web-a", ROLLOUT, None, LATER),
            controlled("ReplicaSet", "web-b", ROLLOUT, ONE),
        ],
        {},
    ),
    a_generated_service=([service("web", ONE, labels={"scrapeplan/owner": "x"})], {}),
)
def test_subjects(objects, expected):
    assert read(*objects) == (expected, [])


def test_unlike_workloads_under_one_custom_resource():
    a, b = controlled("Deployment", "a", ROLLOUT, ONE), controlled("Deployment", "b", ROLLOUT, TWO)
    assert read(a, b) == ({"rollout/shop/web": [(2, {})]}, ["intent/conflict"])
    spec = monitor_spec(workloads=[{"selector": {"matchLabels": {"app": "a"}}}])
    (intent,), _ = precedence.read(inventory(a, b, spec), ALL)
    assert [each.ref.name for each in intent.subject.members] == ["a"]


WEB, NO_MATCH = {"deployment/shop/web": [(9102, {})]}, ["spec/no-match"]


@rows(
    ("objects", "expected", "checks"),
    by_name=([monitor_spec()], WEB, []),
    by_short_name=([monitor_spec(workloads=["deploy/web"])], WEB, []),
    by_selector=(
        [monitor_spec(workloads=[{"selector": {"matchLabels": {"app": "web"}}}])],
        WEB,
        [],
    ),
    a_service=([monitor_spec(services=["web"])], {"service/shop/web": [(9102, {})]}, []),
    another_kind=([monitor_spec(workloads=["statefulset/web"])], {}, NO_MATCH),
    another_namespace=(
        [monitor_spec(namespace="other", workloads=[{"selector": {}}])],
        {},
        NO_MATCH,
    ),
    two_specs_merge=(
        [
            monitor_spec("b", workloads=["deployment/web"], endpoints=[{"port": 2}]),
            monitor_spec("a", workloads=["deployment/web"]),
        ],
        {"deployment/shop/web": [(9102, {}), (2, {})]},
        [],
    ),
    two_limits_conflict=(
        [
            monitor_spec(sampleLimit=1),
            monitor_spec("b", workloads=["deployment/web"], sampleLimit=2),
        ],
        {"deployment/shop/web": HELD},
        ["intent/conflict"],
    ),
)
def test_specs(objects, expected, checks):
    assert read(deployment(), service(), *objects) == (expected, checks)


def test_a_spec_beats_even_a_broken_annotation_but_not_an_opt_out():
    assert read(deployment(annotations={NATIVE: "["}), monitor_spec()) == (
        WEB,
        ["intent/overridden"],
    )
    assert read(deployment(annotations={"scrapeplan/ignore": "true"}), monitor_spec()) == ({}, [])


@rows(
    ("objects", "expected", "checks"),
    the_same_twice=([deployment("web", ONE)] * 2, {"deployment/shop/web": [(1, {})]}, []),
    not_scraped=([deployment(), deployment(replicas=2)], {}, ["input/duplicate"]),
    the_loser_asks=(
        [deployment("web", ONE), deployment()],
        {"deployment/shop/web": HELD},
        ["input/ambiguous"],
    ),
    the_winner_asks=(
        [deployment(), deployment("web", ONE)],
        {"deployment/shop/web": HELD},
        ["input/ambiguous"],
    ),
)
def test_an_object_defined_twice(objects, expected, checks):
    assert read(*objects) == (expected, checks)


@rows(
    ("spec", "expected"),
    unknown_field=({"jobs": "x"}, 'spec.jobs: unknown field. Did you mean "job"?'),
    target_port=(
        {"endpoints": [{"targetPort": 1}]},
        'spec.endpoints[0].targetPort: unknown field. Use "port": a number there '
        "is the pod's port.",
    ),
    no_endpoints=({"endpoints": []}, "spec.endpoints: empty. Fill it in."),
    no_subject=(
        {"workloads": []},
        "spec: names nothing to scrape. "
        "Add workloads, services, addresses, serviceEntries or workloadEntries.",
    ),
    no_kind=(
        {"workloads": ["web"]},
        'spec.workloads[0]: "web" has no kind. Write it as deployment/web, for example.',
    ),
    not_a_list=({"workloads": "deployment/web"}, "spec.workloads: must be a list. Correct it."),
    braces_stay_text=(
        {"endpoints": [{"port": "{fix}"}]},
        'spec.endpoints[0].port: "{fix}" is not a port. Use the pod\'s port '
        "number, or a port's name.",
    ),
    label_name=(
        {"labels": {"a-b": "c"}},
        'spec.labels.a-b: "a-b" is not a Prometheus label name. '
        "Use letters, digits and underscores, and no digit first.",
    ),
)
def test_a_broken_spec_stops_the_run(spec, expected):
    with pytest.raises(InputError) as error:
        read(json.dumps(monitor_spec(**spec)))
    assert str(error.value) == f"app.yaml:1: {expected}"


def test_two_specs_of_one_name_stop_the_run():
    with pytest.raises(
        InputError, match=r"app.yaml:13: the spec shop/web is also defined at app.yaml:1\."
    ):
        read(monitor_spec(job="a"), monitor_spec(job="b"))
