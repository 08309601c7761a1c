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
    root = {"receiver": "null", "routes": list(children)}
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
