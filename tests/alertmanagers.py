"""Builders of an Alertmanager, its Secret and AlertmanagerConfigs."""

import json

from tests.builders import manifest

TOKEN = "tulip-marble-42"
HOOK = f"http://127.0.0.1:1/{TOKEN}"
SELECTS_ALL = {"alertmanagerConfigSelector": {}, "alertmanagerConfigNamespaceSelector": {}}


def alertmanager(**spec):
    return manifest("monitoring.coreos.com/v1", "Alertmanager", "main", "monitoring", spec=spec)


def file(*routes, **fields):
    """The text of a configuration whose receivers are "null", pager and chat."""
    hooks = {"webhook_configs": [{"url": HOOK}]}
    receivers = [{"name": "null"}, {"name": "pager"} | hooks, {"name": "chat"} | hooks]
    route = {"receiver": "null", "routes": list(routes)}
    return json.dumps({"route": route, "receivers": receivers} | fields)


def secret(text=None, **fields):
    fields = fields or {"stringData": {"alertmanager.yaml": text or file({"receiver": "pager"})}}
    return manifest("v1", "Secret", "alertmanager-main", "monitoring", **fields)


def config(namespace="shop", labels=None, webhook=None, version="v1alpha1", **spec):
    receivers = [{"name": "chat", "webhookConfigs": [webhook or {"url": HOOK}]}]
    spec = {"route": {"receiver": "chat"}, "receivers": receivers} | spec
    api_version = f"monitoring.coreos.com/{version}"
    return manifest(api_version, "AlertmanagerConfig", "team", namespace, labels, spec=spec)
