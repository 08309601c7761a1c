"""A repository with Pulumi programs, and edits to it. record.py previews each edit."""

import json
from pathlib import Path

# In the program's text, in its stack's configuration, and in a Secret.
SECRETS = ("pw-in-code-5521", "pw-in-config-7743", "pw-in-secret-9917")

_SHOP = """\
import sys

import pulumi
import pulumi_kubernetes as k8s

sys.path.insert(0, "../venv/site-packages")
from company import Exporter

QUICK = {"pulumi.com/skipAwait": "true", "pulumi.com/deletionPropagationPolicy": "background"}
CACHE_PORT = "stats"
config = pulumi.Config()
password = pulumi.Output.secret("pw-in-code-5521")
settings = k8s.core.v1.ConfigMap("settings", data={"colour": "red"})
# Unknown in a preview that replaces the ConfigMap.
revision = settings.id.apply(lambda _: "r1")


def named(name, **more):
    return {"name": name, "namespace": "shop", "annotations": QUICK, **more}


k8s.core.v1.Secret("login", metadata=named("login"), string_data={"key": "pw-in-secret-9917"})
k8s.apps.v1.Deployment(
    "web",
    metadata=named("web"),
    spec={
        "selector": {"match_labels": {"app": "web"}},
        "template": {
            "metadata": {"labels": {"app": "web", "build": revision}},
            "spec": {
                "containers": [
                    {
                        "name": "server",
                        "image": "example/web:1",
                        "args": ["--log-level=verbose", "--serve-metrics=true"],
                        "env": [
                            {"name": "DATABASE", "value": password},
                            {"name": "REVISION", "value": revision},
                            {"name": "SETTINGS", "value": settings.metadata.name},
                        ],
                        "ports": [
                            {"name": "http", "container_port": 8080},
                            {"name": "metrics", "container_port": 9102},
                        ],
                    }
                ]
            },
        },
    },
)
k8s.core.v1.Service(
    "web",
    metadata=named("web", labels={"app": "web"}),
    spec={
        "selector": {"app": "web"},
        "ports": [{"name": "prom", "port": 9102, "target_port": "metrics"}],
    },
)
Exporter("cache", port=CACHE_PORT)
Exporter("queue", port="stats")
k8s.helm.v4.Chart(
    "search",
    chart="../chart",
    namespace="shop",
    values={
        "port": "admin",
        "monitored": True,
        "note": config.require_secret("token"),
    },
)


def monitor(name, app, **options):
    k8s.apiextensions.CustomResource(
        name,
        api_version="monitoring.coreos.com/v1",
        kind="PodMonitor",
        metadata=named(app),
        spec=dict(selector={"matchLabels": {"app": app}}, podMetricsEndpoints=[{"port": "stats"}]),
        opts=pulumi.ResourceOptions(**options),
    )


monitor("cache", "cache")
monitor("queue", "queue", retain_on_delete=True)
"""

_LIBRARY = """\
import pulumi
import pulumi_kubernetes as k8s


class Exporter(pulumi.ComponentResource):
    def __init__(self, name, port, opts=None):
        super().__init__("company:index:Exporter", name, None, opts)
        ports = [{"name": port, "container_port": 9121}]
        pod = {"containers": [{"name": "exporter", "image": "example/exporter", "ports": ports}]}
        k8s.apps.v1.Deployment(
            name,
            metadata={"namespace": "shop", "annotations": {"pulumi.com/skipAwait": "true"}},
            spec={
                "selector": {"match_labels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
            },
            opts=pulumi.ResourceOptions(parent=self),
        )
"""

_CHART = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  annotations: {pulumi.com/skipAwait: "true"}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec:
      containers:
        - {name: main, image: example/app, ports: [{name: {{ .Values.port }}, containerPort: 9200}]}
{{- if .Values.monitored }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  annotations: {pulumi.com/deletionPropagationPolicy: background}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  podMetricsEndpoints:
    - port: admin
      relabelings: [{targetLabel: note, replacement: "{{ .Values.note }}"}]
{{- end }}
"""

# Its ServiceMonitor selects the Service of `shop`, by a label that it patches on.
_MONITORING = """\
name: monitoring
runtime: yaml
resources:
  mark:
    type: kubernetes:core/v1:ServicePatch
    properties:
      metadata:
        name: web
        namespace: shop
        annotations: {pulumi.com/skipAwait: "true"}
        labels:
          monitored: always
  monitors:
    type: kubernetes:yaml/v2:ConfigGroup
    properties:
      objs:
        - apiVersion: monitoring.coreos.com/v1
          kind: ServiceMonitor
          metadata: {name: web, namespace: shop}
          spec:
            selector: {matchLabels: {monitored: always}}
            endpoints:
              - port: prom
        - apiVersion: monitoring.coreos.com/v1
          kind: PodMonitor
          metadata: {name: gateway, namespace: shop}
          spec:
            selector: {matchLabels: {app: gateway}}
            podMetricsEndpoints:
              - port: push
  gateway:
    type: kubernetes:apps/v1:Deployment
    properties:
      metadata:
        name: gateway
        namespace: shop
        annotations: {pulumi.com/skipAwait: "true"}
      spec:
        selector: {matchLabels: {app: gateway}}
        template:
          metadata: {labels: {app: gateway}}
          spec:
            containers:
              - name: gateway
                image: example/gateway:1
                ports:
                  - name: push
                    containerPort: 9091
"""

# The same two objects go to two clusters.
_FLEET = """\
import pulumi
import pulumi_kubernetes as k8s

QUICK = {"pulumi.com/skipAwait": "true"}


def deploy(provider, port):
    options = pulumi.ResourceOptions(provider=provider)
    metadata = {"name": "agent", "annotations": QUICK}
    labels = {"app": "agent"}
    ports = [{"name": port, "container_port": 9100}]
    pod = {"containers": [{"name": "agent", "image": "example/agent", "ports": ports}]}
    spec = {"selector": {"matchLabels": labels}}
    k8s.apps.v1.Deployment(
        provider._name,
        metadata=metadata,
        spec=spec | {"template": {"metadata": {"labels": labels}, "spec": pod}},
        opts=options,
    )
    provider.id.apply(
        lambda _: k8s.apiextensions.CustomResource(
            provider._name,
            api_version="monitoring.coreos.com/v1",
            kind="PodMonitor",
            metadata=metadata,
            spec=spec | {"podMetricsEndpoints": [{"port": "node"}]},
            opts=options,
        )
    )


deploy(k8s.Provider("east", kubeconfig="../east.kubeconfig", namespace="east"), "node")
deploy(k8s.Provider("west", kubeconfig="../west.kubeconfig", namespace="west"), "node")
"""

_RELEASE = """\
import pulumi
import pulumi_kubernetes as k8s

k8s.helm.v3.Release(
    "index",
    name="index",
    chart="../chart",
    namespace="shop",
    skip_await=True,
    values={
        "note": pulumi.Output.secret("pw-in-code-5521"),
        "monitored": True,
        "port": "admin",
    },
)
"""

FILES = {
    "shop/Pulumi.yaml": "name: shop\nruntime: python\n",
    "shop/__main__.py": _SHOP,
    "venv/site-packages/company.py": _LIBRARY,
    "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "chart/templates/app.yaml": _CHART,
    "monitoring/Pulumi.yaml": _MONITORING,
    "fleet/Pulumi.yaml": "name: fleet\nruntime: python\n",
    "fleet/__main__.py": _FLEET,
    "release/Pulumi.yaml": "name: release\nruntime: python\n",
    "release/__main__.py": _RELEASE,
}

_SLOWER = {'[{"port": "stats"}]': '[{"port": "stats", "interval": "45s"}]'}
_RECOLOURED = {'"red"': '"blue"'}
# Each edit is a program's folder, and the replacements in its main file.
EDITS = {
    "renamed_port": ("shop", {'"name": "metrics"': '"name": "telemetry"'}),
    "renamed_service_port": ("shop", {'"name": "prom"': '"name": "scrape"'}),
    "harmless": ("shop", {"web:1": "web:2", "5521": "5522", "=verbose": "=quiet"}),
    "metrics_flag": ("shop", {"metrics=true": "metrics=false"}),
    "constant": ("shop", {'CACHE_PORT = "stats"': 'CACHE_PORT = "redis"'}),
    "library_argument": ("shop", {'port="stats"': 'port="amqp"'}),
    "chart_value": ("shop", {'"port": "admin"': '"port": "manage"'}),
    "chart_drops_monitor": ("shop", {'"monitored": True': '"monitored": False'}),
    "unknown_beside_ports": ("shop", _RECOLOURED),
    "unknown_port": ("shop", _RECOLOURED | {'"name": "metrics"': '"name": revision'}),
    "unknown_selected_label": (
        "shop",
        _RECOLOURED | {'"selector": {"app": "web"}': '"selector": {"app": "web", "build": "r1"}'},
    ),
    "unknown_spec": (
        "shop",
        _RECOLOURED
        | {'spec={\n        "selector": {"app"': 'spec=revision or {\n        "selector": {"app"'},
    ),
    "unknown_chart_value": ("shop", _RECOLOURED | {'"port": "admin"': '"port": revision'}),
    "deleted": ("shop", {'monitor("cache", "cache")\n': ""}),
    "retained": ("shop", {'monitor("queue", "queue", retain_on_delete=True)\n': ""}),
    "new_urn": ("shop", {'monitor("cache", "cache"': 'monitor("redis", "cache"'}),
    "handed_over": (
        "shop",
        {'monitor("cache", "cache")\n': "", '"queue", "queue"': '"queue", "cache"'},
    ),
    "replaced_in_place": (
        "shop",
        _SLOWER | {'"cache", "cache"': '"cache", "cache", replace_on_changes=["spec"]'},
    ),
    "deleted_before_replaced": (
        "shop",
        _SLOWER
        | {
            '"cache", "cache"': '"cache", "cache", replace_on_changes=["spec"], '
            "delete_before_replace=True"
        },
    ),
    "aliased": (
        "shop",
        {'"cache", "cache"': '"redis", "cache", aliases=[pulumi.Alias(name="cache")]'},
    ),
    "replaced": (
        "shop",
        {
            '"queue", port="stats"': '"queue", port="stats", opts=pulumi.ResourceOptions('
            "transformations=[lambda r: r.props.get('spec') and "
            "pulumi.ResourceTransformationResult("
            "r.props | {'spec': r.props['spec'] | {'selector': {'match_expressions': "
            "[{'key': 'app', 'operator': 'Exists'}]}}}, r.opts)])"
        },
    ),
    "failing": (
        "shop",
        {"config = pulumi.Config()": "raise ValueError(pulumi.Config().require('token'))"},
    ),
    "yaml_port": ("monitoring", {"- name: push": "- name: pushed"}),
    "yaml_monitor": ("monitoring", {"- port: prom": "- port: http"}),
    "yaml_harmless": ("monitoring", {"gateway:1": "gateway:2"}),
    "patch": ("monitoring", {"  monitored: always": "  monitored: never"}),
    "one_cluster": ("fleet", {'"west"), "node"': '"west"), "host"'}),
    "skipped_apply": (
        "fleet",
        {
            "    provider.id.apply(": "    k8s.core.v1.ConfigMap(provider._name, opts=options)"
            ".id.apply("
        },
    ),
    "release_value": ("release", {'"port": "admin"': '"port": "manage"'}),
}


def write(top: Path, *edits: str) -> None:
    """Writes the repository, with these edits made."""
    files = dict(FILES)
    for program, replacements in map(EDITS.get, edits):
        name = main_file(program)
        for old, new in replacements.items():
            assert files[name].count(old) == 1, old
            files[name] = files[name].replace(old, new)
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        if not (top / name).exists() or (top / name).read_text() != text:
            (top / name).write_text(text)


def main_file(program: str) -> str:
    code = f"{program}/__main__.py"
    return code if code in FILES else f"{program}/Pulumi.yaml"


def line(top: Path, program: str, text: str) -> str:
    """Returns FILE:LINE for the only line of a program that has this text."""
    lines = (top / main_file(program)).read_text().splitlines()
    (number,) = (i for i, written in enumerate(lines, 1) if text in written)
    return f"{main_file(program)}:{number}"


def deploy(top, box, run, programs):
    """Creates the stack `prod` of each program, and deploys it. `run` runs Pulumi in a folder."""
    write(top)
    for namespace in ("shop", "east", "west"):
        box.kubectl("create", "namespace", namespace)
    # A second name for the one API server stands for a second cluster.
    kubeconfig = json.loads(box.kubeconfig.read_text())
    (top / "east.kubeconfig").write_text(json.dumps(kubeconfig))
    cluster = kubeconfig["clusters"][0]["cluster"]
    cluster["server"] = cluster["server"].replace("127.0.0.1", "localhost")
    cluster["tls-server-name"] = "127.0.0.1"
    (top / "west.kubeconfig").write_text(json.dumps(kubeconfig))
    for program in programs:
        run(program, "stack", "init", "prod")
        if program == "shop":
            run(program, "config", "set", "--secret", "token", SECRETS[1])
        run(program, "up", "--yes", "--skip-preview")
