"""Small manifests for tests, and the ways to turn them into an inventory."""

import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from scrapeplan import cli
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.parsing import documents
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources import manifests

ROOT = Path(__file__).parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"
CORPUS_PROJECTS = (
    "argo-cd",
    "emojivoto",
    "flux",
    "ingress-nginx",
    "istio",
    "kube-prometheus",
    "kubernetes-examples",
    "sdcore",
    "sock-shop",
)
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/corpus is absent")


def rows(names, **table):
    """Parametrize a test with a table whose rows are named."""
    return pytest.mark.parametrize(names, table.values(), ids=table.keys())


def as_yaml(*objects):
    return "---\n".join(
        textwrap.dedent(each).lstrip("\n")
        if isinstance(each, str)
        else yaml.safe_dump(each, sort_keys=False)
        for each in objects
    )


def inventory(*objects):
    """Dicts or YAML text, read as the file app.yaml with `shop` as the default namespace."""
    parsed = documents.parse(as_yaml(*objects))
    return manifests.inventory_of(manifests.objects_in(parsed, "app.yaml"), "shop")


def manifest(api_version, kind, name, namespace="shop", labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def pod_template(labels, annotations=None, ports=None):
    """`ports` maps names to numbers; a number as the key leaves the port unnamed."""
    declared = [
        {"containerPort": number} | ({"name": name} if isinstance(name, str) else {})
        for name, number in ({"metrics": 9102} if ports is None else ports).items()
    ]
    container = {"name": "app", "image": "example/app", "ports": declared}
    metadata = {"labels": labels} | ({"annotations": annotations} if annotations else {})
    return {"metadata": metadata, "spec": {"containers": [container]}}


def deployment(name="web", annotations=None, ports=None, namespace="shop", labels=None, **spec):
    """The annotations go on the pod template."""
    labels = labels or {"app": name}
    template = pod_template(dict(labels), annotations, ports)
    spec = {"selector": {"matchLabels": dict(labels)}, "template": template} | spec
    return manifest("apps/v1", "Deployment", name, namespace, spec=spec)


def service(name="web", annotations=None, ports=None, namespace="shop", labels=None, **spec):
    ports = [{"name": "metrics", "port": 80, "targetPort": 9102}] if ports is None else ports
    spec = {"selector": {"app": name}, "ports": ports} | spec
    return manifest(
        "v1", "Service", name, namespace, labels or {"app": name}, annotations, spec=spec
    )


def service_monitor(name="web", namespace="shop", labels=None, annotations=None, **spec):
    spec = {"selector": {"matchLabels": {"app": name}}, "endpoints": [{"port": "metrics"}]} | spec
    version = "monitoring.coreos.com/v1"
    return manifest(version, "ServiceMonitor", name, namespace, labels, annotations, spec=spec)


def probe(name="web", namespace="shop", spec=None, **targets):
    spec = {"prober": {"url": "blackbox:9115"}, "targets": targets} | (spec or {})
    return manifest("monitoring.coreos.com/v1", "Probe", name, namespace, spec=spec)


def ingress(name="web", *hosts, namespace="shop", labels=None, **spec):
    """A host is a name, or a name and its paths."""
    backend = {"service": {"name": name, "port": {"number": 80}}}
    route, rules = {"pathType": "ImplementationSpecific", "backend": backend}, []
    for host, *paths in ((each,) if isinstance(each, str) else each for each in hosts):
        http = {"http": {"paths": [route | {"path": each} for each in paths]}} if paths else {}
        rules.append(({"host": host} if host else {}) | http)
    spec = {"rules": rules, "defaultBackend": backend} | spec
    labels = {"app": name} if labels is None else labels
    return manifest("networking.k8s.io/v1", "Ingress", name, namespace, labels, spec=spec)


def prometheus(name="main", namespace="monitoring", **spec):
    """Selects every ServiceMonitor and PodMonitor, unless told otherwise."""
    everything = {
        f"{kind}Monitor{field}": {}
        for kind in ("service", "pod")
        for field in ("Selector", "NamespaceSelector")
    }
    spec = {key: value for key, value in (everything | spec).items() if value is not None}
    return manifest("monitoring.coreos.com/v1", "Prometheus", name, namespace, spec=spec)


def namespace(name="shop", labels=None):
    return manifest("v1", "Namespace", name, None, labels)


def monitor_spec(name="web", namespace="shop", **spec):
    spec = {"endpoints": [{"port": 9102}]} | spec
    if "services" not in spec:
        spec.setdefault("workloads", [f"deployment/{name}"])
    return manifest("scrapeplan/v1", "Monitor", name, namespace, spec=spec)


def plan(*objects, cluster=None, state=None, **settings):
    """The plan for these sources. `cluster` lists live objects; settings are as in a stack file."""
    parsed = Settings.model_validate({"sources": [{"path": "app.yaml"}]} | settings)
    live = None if cluster is None else live_cluster(*cluster)
    return planning.make_plan(Inputs(parsed, inventory(*objects), live), state)


def live_cluster(*objects):
    """As the cluster source gives it: complete lists, no files, and the namespace `shop`."""
    read = inventory(namespace(), *objects).objects
    listed = frozenset(kinds.KINDS.keys() - {"Secret", "ConfigMap", "Monitor"})
    return Inventory({ref: replace(each, origin=None) for ref, each in read.items()}, listed=listed)


def scrapeplan(capsys, *arguments):
    """Runs the command line in this process, for its exit code, stdout and stderr."""
    with pytest.raises(SystemExit) as stop:
        cli.main([str(each) for each in arguments])
    return (stop.value.code, *capsys.readouterr())
