"""Reviews of objects that hold a secret, on a state and a preview in Pulumi's format."""

import json
import re
from pathlib import Path

import pytest

from scrapeplan.sources.pulumi import previewing
from tests.builders import (
    as_yaml,
    deployment,
    manifest,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)

SECRET = "s3cr3t"
ROUTE = {"sourceLabels": ["__meta_kubernetes_service_name"], "action": "keep"}


def marked(value):
    signature = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"}
    return signature | {"plaintext": json.dumps(value)}


def entry(body, **more):
    kind = f"kubernetes:{body['apiVersion']}:{body['kind']}"
    urn = f"urn:pulumi:prod::shop::{kind}::{body['metadata']['name']}"
    return {"urn": urn, "type": kind, "custom": True, "inputs": body} | more


@pytest.fixture
def review(tmp_path, monkeypatch, capsys):
    """Returns the verdict of `diff` on these entries, and checks that the secret is not shown."""
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: shop\nruntime: nodejs\n")

    def review(before, after, *arguments, code="", configs=()):
        Path("index.ts").write_text(code)
        old, new = (
            [item if "urn" in item else entry(item) for item in side] for side in (before, after)
        )
        steps = [{"op": "update", "urn": item["urn"], "newState": item} for item in new]
        plans = {item["urn"]: {"steps": ["same" if item in old else "update"]} for item in new}
        printed = previewing.Printed(
            {"deployment": {"resources": old}},
            configs,
            {"steps": steps},
            {"resourcePlans": plans},
            {},
        )
        monkeypatch.setattr(previewing, "start", lambda *_: lambda: printed)
        _, out, err = scrapeplan(capsys, "diff", "--pulumi", ".", *arguments)
        assert SECRET not in out + err
        return re.match(r"scrapeplan: (.*?)\.", out)[1]

    return review


def web(image="web:1", port="metrics", args=(), name="web", namespace="shop"):
    body = deployment(name, ports={port: 9102}, namespace=namespace)
    body["spec"]["template"]["spec"]["containers"][0] |= {"image": image, "args": list(args)}
    return body


def annotated(**annotations):
    return service(
        annotations=annotations, ports=[{"port": 80, "targetPort": "metrics", "name": "metrics"}]
    )


def monitor(**relabeling):
    endpoint = {"port": "metrics", "params": {"token": [SECRET]}, "relabelings": [relabeling]}
    return service_monitor(endpoints=marked([endpoint]))


def rule(expr):
    alert = {"alert": "Down", "expr": expr, "annotations": {"runbook": SECRET}}
    spec = {"groups": marked([{"name": "web", "rules": [alert]}])}
    return manifest("monitoring.coreos.com/v1", "PrometheusRule", "web", "shop", spec=spec)


ASKS = annotated(**{"scrapeplan/endpoints": marked(f"[{{port: metrics, path: /{SECRET}}}]")})
DENY_ALL = manifest(
    "networking.k8s.io/v1", "NetworkPolicy", "deny", "shop", spec={"podSelector": {}}
)


@rows(
    ("after", "verdict"),
    nothing=([ASKS, web()], "no changes"),
    image=([ASKS, web(image="web:2")], "no changes"),
    other_flag=([ASKS, web(args=["--verbose"])], "no changes"),
    new_workload=([ASKS, web(), web(name="api")], "no changes"),
    renamed_port=([ASKS, web(port="http")], "incomplete"),
    metrics_flag=([ASKS, web(args=["--no-metrics"])], "incomplete"),
    deleted_workload=([ASKS], "incomplete"),
    network_policy=([ASKS, web(), DENY_ALL], "incomplete"),
    annotation_removed=([annotated(), web()], "incomplete"),
    service_deleted=([web()], "incomplete"),
)
def test_a_secret_annotation_makes_only_what_may_affect_it_unknown(review, after, verdict):
    assert review([ASKS, web()], after) == verdict


def test_an_edit_in_another_namespace_leaves_a_secret_annotation_alone(review):
    old, new = ([ASKS, web(), web(name="api", namespace="api", port=port)] for port in "ab")
    assert review(old, new) == "no changes"


def test_an_edit_to_a_file_may_affect_a_secret_annotation(review):
    Path("old").mkdir()
    Path("old/files.yaml").write_text(as_yaml(web(), prometheus()))
    Path("files.yaml").write_text(as_yaml(web(port="http"), prometheus()))
    assert review([ASKS], [ASKS], "--base", "old", "-f", "files.yaml") == "incomplete"


@rows(
    ("edited", "verdict"),
    image=(web(image="web:2"), "no changes"),
    renamed_port=(web(port="http"), "blocked"),
)
def test_a_secret_path_does_not_hide_its_service(review, edited, verdict):
    asks = annotated(**{"prometheus.io/scrape": "true", "prometheus.io/path": marked(f"/{SECRET}")})
    others = [asks, service_monitor()]
    assert review([*others, web()], [*others, edited]) == verdict


@rows(
    ("regex", "edited", "verdict"),
    in_the_code=("we.+", web(port="http"), "blocked"),
    secret=(f"web|{SECRET}", web(port="http"), "incomplete"),
    secret_and_harmless=(f"web|{SECRET}", web(image="web:2"), "no changes"),
)
def test_a_regex_beside_a_secret_is_read_if_the_code_has_it(review, regex, edited, verdict):
    others = [annotated(), monitor(regex=regex, **ROUTE)]
    code = f'regex: "we.+",\nother: pulumi.secret(\n  "web|{SECRET}"),'
    assert review([*others, web()], [*others, edited], code=code) == verdict


@rows(
    ("old", "new"),
    regex=(ROUTE | {"regex": "we.+"}, ROUTE | {"regex": "api.+"}),
    job=(
        {"targetLabel": "job", "replacement": "store"},
        {"targetLabel": "job", "replacement": "api.+"},
    ),
)
def test_a_value_that_only_the_state_has_is_not_guessed(review, old, new):
    before, after = ([annotated(), web(), monitor(**relabeling)] for relabeling in (old, new))
    assert review(before, after, code='"api.+"') == "incomplete"


@rows(
    ("expr", "verdict"),
    threshold=('up{job="web"} < 2', "no changes"),
    secret_matcher=(f'up{{job="web", tenant="{SECRET}"}} < 1', "incomplete"),
)
def test_a_rule_beside_a_secret_is_read(review, expr, verdict):
    others = [annotated(), web(), service_monitor()]
    assert review([*others, rule('up{job="web"} < 1')], [*others, rule(expr)]) == verdict


def test_the_plain_values_beside_a_configured_secret_are_read(review):
    def scraped(interval):
        endpoint = {"port": "metrics", "interval": interval}
        return [annotated(), web(), service_monitor(endpoints=[endpoint])]

    configs = [
        {"shop:web": {"secret": True, "objectValue": {"url": f"https://{SECRET}", "every": every}}}
        for every in ("20000ms", "10000ms")
    ]
    Path("Pulumi.prod.yaml").write_text("config: {shop:web: {url: {secure: a}, every: 20000ms}}")
    assert review(scraped("10000ms"), scraped("20000ms"), configs=configs) == "changes"


def test_another_resources_secret_is_masked_where_it_lost_its_mark(review):
    password = {
        "urn": "urn:pulumi:prod::shop::random:index/randomPassword:RandomPassword::db",
        "type": "random:index/randomPassword:RandomPassword",
        "outputs": {"result": marked(SECRET)},
    }
    relabelings = [{"targetLabel": "tenant", "replacement": SECRET}]
    labelled = service_monitor(endpoints=[{"port": "metrics", "relabelings": relabelings}])
    others = [password, annotated(), web()]
    assert review([*others, service_monitor()], [*others, labelled]) == "changes"


@rows(
    ("frame", "verdict"),
    python=("venv/lib/python3.11/site-packages/pulumi/output.py#200", "incomplete"),
    node=("node_modules/@pulumi/output.ts#519,31", "incomplete"),
    no_apply=("node_modules/@pulumi/resource.ts#491,28", "targets lost"),
)
def test_a_resource_in_a_skipped_apply_is_not_deleted(review, frame, verdict):
    deployed = entry(service_monitor(), stackTrace=[{"sourcePosition": f"project:///{frame}"}])
    assert review([annotated(), web(), deployed], [annotated(), web(image="web:2")]) == verdict
