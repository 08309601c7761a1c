"""A scraped application with an alert, and an Alertmanager that pages for it."""

import yaml

from tests.builders import deployment, manifest, prometheus, service, service_monitor

OPERATOR = "monitoring.coreos.com/v1"
ERRORS = 'rate(errors_total{job="web"}[5m]) > 1'
ENDPOINT = {"name": "alertmanager-main", "port": "web"}


def server(endpoint=None, **spec):
    """`endpoint` replaces fields of the one item of `alerting.alertmanagers`."""
    alerting = {"alertmanagers": [ENDPOINT | (endpoint or {})]}
    selectors = {"ruleSelector": {}, "ruleNamespaceSelector": {}}
    return {"server": prometheus(**selectors | {"alerting": alerting} | spec)}


def ruler(*urls, **spec):
    spec |= {"ruleSelector": {}, "ruleNamespaceSelector": {}, "alertmanagersUrl": list(urls)}
    thanos = manifest(OPERATOR, "ThanosRuler", "main", "monitoring", spec=spec)
    return {"ruler": thanos, "server": prometheus()}


def alertmanager(**spec):
    spec = {"alertmanagerConfigSelector": {}, "alertmanagerConfigNamespaceSelector": {}} | spec
    return {"alertmanager": manifest(OPERATOR, "Alertmanager", "main", "monitoring", spec=spec)}


def front(selector=None, **port):
    ports = [{"name": "web", "port": 9093, "targetPort": 9093} | port]
    selector = selector or {"alertmanager": "main"}
    body = service("alertmanager-main", None, ports, "monitoring", selector=selector)
    return {"front": body}


def route(receiver, *matchers, **fields):
    return {"receiver": receiver, "matchers": list(matchers)} | fields


def routes(*children, url="http://127.0.0.1:9/hook", name="alertmanager-main", **fields):
    """The receivers pager and tickets notify, and the root's does not."""
    hooks = [
        {"name": receiver, "webhook_configs": [{"url": f"{url}/{receiver}"}]}
        for receiver in ("pager", "tickets")
    ]
    root = {"receiver": "null", "group_by": ["..."], "group_wait": "0s", "routes": list(children)}
    file = {"route": root, "receivers": [{"name": "null"}, *hooks]} | fields
    data = {"alertmanager.yaml": yaml.safe_dump(file, sort_keys=False)}
    return {"routes": manifest("v1", "Secret", name, "monitoring", stringData=data)}


def team_config(namespace="shop", url="http://127.0.0.1:9/chat", **top):
    receivers = [{"name": "null"}, {"name": "chat", "webhookConfigs": [{"url": url}]}]
    spec = {"route": {"receiver": "chat"} | top, "receivers": receivers}
    body = manifest(f"{OPERATOR}alpha1", "AlertmanagerConfig", "team", namespace, spec=spec)
    return {f"config_{namespace}": body}


def rules(*listed, name="alerts", **group):
    spec = {"groups": [{"name": "all", **group, "rules": list(listed)}]}
    return {name: manifest(OPERATOR, "PrometheusRule", name, spec=spec)}


def alert(expr=ERRORS, name="Errors", **labels):
    return rules({"alert": name, "expr": expr, "labels": labels})


def app(name="web", namespace="shop", **endpoint):
    return {
        name: deployment(name, namespace=namespace),
        f"{name}_service": service(name, namespace=namespace),
        f"{name}_monitor": service_monitor(
            name, namespace, endpoints=[{"port": "metrics"} | endpoint]
        ),
    }


PAGE, TICKET = route("pager", "severity=page"), route("tickets", "severity=ticket")
WORLD = server() | alertmanager() | front() | routes(PAGE, TICKET) | app() | alert(severity="page")

SERIES = 'errors_total{job="web"}'
TARGET = {"container": "app", "endpoint": "metrics", "job": "web", "namespace": "shop"}
TARGET |= {"service": "web", "instance": None, "pod": None}
WITHOUT_POD = {label: value for label, value in TARGET.items() if label != "pod"}
# An expression and a rule's labels, with the alert's other labels than `alertname` and
# `prometheus`. None is a value that only the samples have, and `...` stands for further labels.
LABELS = {
    "kept": (SERIES, {}, TARGET | {...: None}),
    "up_has_no_others": ('up{job="web"}', {}, TARGET),
    "selected_value": ('sum by (code) (errors_total{job="web",code="500"})', {}, {"code": "500"}),
    "sum": (f"sum({SERIES})", {}, {}),
    "by": (f"max by (namespace, code) ({SERIES})", {}, {"namespace": "shop", "code": None}),
    "without": ('sum without (pod) (up{job="web"})', {}, WITHOUT_POD),
    "topk": ('topk(1, up{job="web"})', {}, TARGET),
    "count_values": ('count_values("state", up{job="web"})', {}, {"state": None}),
    "scalar_on_the_left": ('scalar(vector(2)) * -up{job="web"}', {}, TARGET),
    "on": (f'up{{job="web"}} <= on (job) {SERIES}', {}, {"job": "web"}),
    "ignoring": ('up{job="web"} * ignoring (pod) up{job="web"}', {}, WITHOUT_POD),
    "and": ('up{job="web"} and on () vector(1)', {}, TARGET),
    "unless": (f'sum({SERIES}) unless up{{job="web"}}', {}, {}),
    "group_right": (
        f'{SERIES} * on (job) group_right (code) up{{job="web"}}',
        {},
        TARGET | {"code": None},
    ),
    "absent": ('absent(gone{job="web",team="a",pod=~"b.*"})', {}, {"job": "web", "team": "a"}),
    "absent_of_a_sum": ('absent(sum(gone{job="web"}))', {}, {}),
    "subquery": (f"max_over_time(sum by (job) ({SERIES})[1m:1s])", {}, {"job": "web"}),
    "label_replace": (
        f'label_replace(sum by (job) ({SERIES}), "team", "${{1}}-team", "job", "(.*)b")',
        {},
        {"job": "web", "team": "we-team"},
    ),
    "label_join": (
        f'label_join(sum by (job, namespace) ({SERIES}), "job", "/", "namespace", "job")',
        {},
        {"job": "shop/web", "namespace": "shop"},
    ),
    "recorded": ("job:errors:sum", {}, {"job": "web", "tier": "front"}),
    "rules_label_wins": ("job:errors:sum", {"job": "a", "tier": ""}, {"job": "a"}),
    "template_copies": (
        "job:errors:sum",
        {"team": "{{ $labels.job }}@{{$externalLabels.prometheus}}"},
        {"job": "web", "tier": "front", "team": "web@monitoring/main"},
    ),
    "template_computes": ("vector(1)", {"size": "{{ $value }}"}, {"size": None}),
}


def labelled_alerts():
    """Returns an alert for each row of LABELS, and the recording rule that some of them read."""
    recording = {"record": "job:errors:sum", "expr": f"sum by (job) ({SERIES})"}
    alerts = [{"alert": name, "expr": row[0], "labels": row[1]} for name, row in LABELS.items()]
    return rules(recording | {"labels": {"tier": "front"}}, *alerts)
