"""The review that skips parts, held against the one that renders them all."""

import json
import re

from scrapeplan.features.diff import environments
from scrapeplan.sources.rendering.discovery import related_parts
from tests.builders import (
    as_yaml,
    deployment,
    manifest,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.rules.readers.objects import adapter, adapter_rule, autoscaler, board, grafana, scaler
from tests.rules.worlds import by_name
from tests.sources.rendering.changes import CHART, under

OURS = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
# A chart that deploys the objects in its values.
RAW = {
    "Chart.yaml": "apiVersion: v2\nname: raw\nversion: 1.0.0\n",
    "templates/all.yaml": "{{- range .Values.objects }}\n---\n{{ toYaml . }}\n{{- end }}\n",
}


def release(name, namespace, *objects, chart="raw", **spec):
    source = {"chart": f"./charts/{chart}", "sourceRef": OURS, "reconcileStrategy": "Revision"}
    spec = {"chart": {"spec": source}, "values": {"objects": list(objects)}} | spec
    body = manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace, spec=spec)
    return {f"cluster/{name}.yaml": as_yaml(body)}


def kustomization(name, files):
    spec = {"path": f"./{name}", "sourceRef": OURS, "prune": True}
    body = manifest(
        "kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "flux-system", spec=spec
    )
    own = {path.replace("cluster/", ""): text for path, text in files.items()}
    return {f"cluster/{name}-sync.yaml": as_yaml(body)} | under(name, own)


def app(namespace, name="web"):
    return [build(name, namespace=namespace) for build in (deployment, service, service_monitor)]


def edited(files, old, new):
    assert any(old in text for text in files.values())
    return {path: text.replace(old, f"(({old}|{new}))") for path, text in files.items()}


def server(**spec):
    return release("server", "monitoring", prometheus(**spec))


WEB = release("web", "shop", *app("shop"))
STOPPED = edited(
    release("web", "shop", deployment(replicas=1), service(), service_monitor()),
    "replicas: 1",
    "replicas: 0",
)
UNMONITORED = release("web", "shop", deployment(), service(labels={"app": "web", "scrape": "me"}))
BY_LABEL = {"selector": {"matchLabels": {"scrape": "me"}}}
IMAGE_LABEL = "__meta_kubernetes_pod_container_image"
KEEP_IMAGE = {"action": "keep", "sourceLabels": [IMAGE_LABEL], "regex": "example/app"}
BY_IMAGE = {"endpoints": [{"port": "metrics", "relabelings": [KEEP_IMAGE]}]}
NARROW_MONITOR = as_yaml(
    service_monitor("all", "ops", namespaceSelector={"any": False}, **BY_LABEL)
)
WIDENING_PATCH = """
resources: [monitor.yaml]
patches:
  - target: {name: all}
    patch: '- {op: replace, path: /spec/namespaceSelector/any, value: true}'
"""
RULE = manifest(
    "monitoring.coreos.com/v1",
    "PrometheusRule",
    "errors",
    "alerts",
    spec={"groups": [{"name": "a", "rules": [{"alert": "A", "expr": 'errors{job="web"} > 0'}]}]},
)


@rows(
    ("files", "lost", "skipped"),
    a_readme=(WEB | {"README.md": "((a|b))"}, 0, 0),
    an_image=(edited(WEB, "example/app", "example/new") | server(), 0, 2),
    an_image_that_a_monitor_keeps=(
        edited(UNMONITORED, "example/app", "example/new")
        | release("guest", "ops", service_monitor("guest", "shop", **BY_LABEL, **BY_IMAGE)),
        1,
        0,
    ),
    a_port_that_only_its_own_release_knows=(edited(WEB, "port: metrics", "port: other"), 1, 0),
    a_workload_that_stops=(STOPPED, 1, 1),
    a_label_that_a_server_in_another_chart_wants=(
        edited(
            release("web", "shop", deployment(), service(), service_monitor(labels={"a": "one"})),
            "a: one",
            "a: two",
        )
        | server(serviceMonitorSelector={"matchLabels": {"a": "one"}}),
        1,
        0,
    ),
    a_label_that_a_monitor_of_any_namespace_wants=(
        edited(UNMONITORED, "scrape: me", "scrape: not")
        | release(
            "all", "ops", service_monitor("all", "ops", namespaceSelector={"any": True}, **BY_LABEL)
        ),
        1,
        1,
    ),
    any_namespace_in_another_spelling=(
        edited(UNMONITORED, "scrape: me", "scrape: not")
        | kustomization("ops", {"monitor.yaml": NARROW_MONITOR.replace("any: false", "any: True")}),
        1,
        1,
    ),
    any_namespace_by_a_patch=(
        edited(UNMONITORED, "scrape: me", "scrape: not")
        | kustomization(
            "ops", {"monitor.yaml": NARROW_MONITOR, "kustomization.yaml": WIDENING_PATCH}
        ),
        1,
        1,
    ),
    a_namespace_that_a_template_spells=(
        edited(UNMONITORED, "scrape: me", "scrape: not")
        | release("all", "ops", chart="all")
        | under("charts/all", RAW)
        | {
            "charts/all/templates/all.yaml": NARROW_MONITOR.replace(
                "any: false", 'matchNames:\n    - ops\n    - sh{{ "op" }}'
            )
        },
        1,
        1,
    ),
    a_label_that_a_monitor_from_another_chart_wants=(
        edited(UNMONITORED, "scrape: me", "scrape: not")
        | release("guest", "ops", service_monitor("guest", "shop", **BY_LABEL)),
        1,
        0,
    ),
    a_monitor_of_other_namespaces=(
        edited(
            release(
                "all",
                "ops",
                service_monitor(
                    "all", "ops", namespaceSelector={"matchNames": ["shop"]}, **BY_LABEL
                ),
            ),
            "scrape: me",
            "scrape: not",
        )
        | UNMONITORED,
        1,
        0,
    ),
    the_selector_of_the_server=(
        WEB | edited(server(), "serviceMonitorSelector: {}", "serviceMonitorSelector: null"),
        2,
        0,
    ),
    an_alert_whose_job_another_namespace_has_too=(
        STOPPED | release("twin", "other", *app("other")) | release("rules", "alerts", RULE),
        1,
        0,
    ),
    values_that_an_untouched_kustomization_gives=(
        kustomization(
            "config",
            {
                "values.yaml": as_yaml(
                    manifest("v1", "ConfigMap", "values", data={"values.yaml": "replicas: 0"})
                )
            },
        )
        | release(
            "web",
            "shop",
            chart="web",
            values={"monitor": {"path": "/((a|b))"}},
            valuesFrom=[{"kind": "ConfigMap", "name": "values", "optional": True}],
        )
        | under("charts/web", CHART),
        0,
        1,
    ),
    the_chart_of_a_release_in_an_untouched_kustomization=(
        kustomization("apps", release("web", "shop", chart="web", values={}))
        | under("charts/web", edited(CHART, "replicas: 1", "replicas: 0")),
        1,
        1,
    ),
    the_values_of_a_release_in_an_untouched_kustomization=(
        kustomization(
            "apps",
            release(
                "web",
                "shop",
                chart="web",
                values={},
                valuesFrom=[{"kind": "ConfigMap", "name": "values"}],
            ),
        )
        | {
            "cluster/values.yaml": as_yaml(
                manifest("v1", "ConfigMap", "values", data={"values.yaml": "replicas: ((1|0))"})
            )
        }
        | under("charts/web", CHART),
        1,
        1,
    ),
)
def test_skipping_parts_changes_no_result(repo, monkeypatch, files, lost, skipped):
    """The release `bystander` has a target, and no change but to the server can affect it.

    It is rendered all the same when the review finds a new error or a blind alert.
    """
    repo.change(under("charts/raw", RAW) | release("bystander", "far", *app("far", "cart")) | files)
    monkeypatch.setattr(related_parts, "FEWEST_SKIPPED", 0)
    quick = repo.diff()
    monkeypatch.setattr(environments, "_may_skip_parts", lambda _: False)
    whole = repo.diff()
    assert results(quick) == results(whole)
    counts = re.findall(r"cannot affect (\d+) part", json.dumps(quick["notes"]))
    assert (len(whole["targets"]["removed"]), sum(map(int, counts))) == (lost, skipped)


@rows(
    ("edit", "lost", "is_fetched"),
    an_image=(("example/app", "example/new"), 0, False),
    a_label_that_its_server_wants=(("a: one", "a: two"), 1, True),
)
def test_an_untouched_chart_is_fetched_only_if_it_may_matter(
    repo, host, monkeypatch, edit, lost, is_fetched
):
    stack = prometheus(serviceMonitorSelector={"matchLabels": {"a": "one"}})
    host.publish({"Chart.yaml": CHART["Chart.yaml"], "templates/server.yaml": as_yaml(stack)})
    source = {"kind": "HelmRepository", "name": "charts"}
    chart = {"spec": {"chart": "web", "version": "1.0.0", "sourceRef": source}}
    remote = as_yaml(
        manifest(
            "source.toolkit.fluxcd.io/v1",
            **source,
            namespace="ops",
            spec={"url": f"http://{host.address}"},
        ),
        manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "stack", "ops", spec={"chart": chart}),
    )
    web = release("web", "shop", deployment(), service(), service_monitor(labels={"a": "one"}))
    repo.change(under("charts/raw", RAW) | edited(web, *edit) | {"cluster/stack.yaml": remote})
    monkeypatch.setattr(related_parts, "FEWEST_SKIPPED", 0)
    report = repo.diff()
    assert (len(report["targets"]["removed"]), bool(host.requests)) == (lost, is_fetched)


def results(report):
    return {key: report[key] for key in ("verdict", "targets", "rules", "unknown", "objects")}


DROP = {"metricRelabelings": [by_name("drop", "dropped")]}
DROPPING = edited(
    release(
        "web",
        "shop",
        deployment(),
        service(),
        service_monitor(endpoints=[{"port": "metrics"} | DROP]),
    ),
    "dropped",
    "http_.*",
)
# `repo.change` would take the adapter's `<<` and `>>` for an edit.
ADAPTER_RULE = adapter_rule('http_requests_total{job="web"}', metricsQuery="http_requests_total")


@rows(
    ("files", "blind"),
    a_scaler=(DROPPING | release("scaler", "mail", scaler(namespace="mail")), ["scaler"]),
    an_autoscaler_of_an_external_metric=(
        DROPPING
        | release("adapter", "metrics", *adapter(externalRules=[ADAPTER_RULE]))
        | kustomization(
            "mail", {"hpa.yaml": as_yaml(autoscaler(kind="External", namespace="mail"))}
        ),
        ["hpa/http_requests_per_second"],
    ),
    a_rule_of_the_adapter=(
        edited(release("adapter", "metrics", *adapter(ADAPTER_RULE)), "_per_second", "_rate")
        | release("hpa", "shop", autoscaler()),
        ["hpa/http_requests_per_second"],
    ),
    the_namespaces_of_the_sidecar=(
        edited(release("grafana", "grafana", grafana()), "ALL", "mail")
        | release("board", "shop", board()),
        ["Web"],
    ),
    the_label_of_a_dashboard=(
        edited(release("board", "shop", board(labels={"board": "web"})), "board: web", "a: b")
        | release("grafana", "grafana", grafana(LABEL="board", LABEL_VALUE=None)),
        ["Web"],
    ),
)
def test_a_part_that_holds_a_reader_is_not_skipped(repo, monkeypatch, files, blind):
    repo.change(under("charts/raw", RAW) | files)
    monkeypatch.setattr(related_parts, "FEWEST_SKIPPED", 0)
    report = repo.diff()
    names = [reader["name"] for reader in report["rules"]]
    assert names + [dashboard["title"] for dashboard in report["dashboards"]] == blind
