"""The monitoring.coreos.com kinds: the operator's own definitions, or small ones with no schema."""

import json
from typing import Literal

from sandbox import processes, tools
from sandbox.api import Api, Object
from sandbox.errors import SandboxError

CrdChoice = Literal["operator", "schemaless"]

GROUP = "monitoring.coreos.com"
SCHEMALESS_KINDS = (
    ("ServiceMonitor", "servicemonitors", "v1"),
    ("PodMonitor", "podmonitors", "v1"),
    ("Probe", "probes", "v1"),
    ("Prometheus", "prometheuses", "v1"),
    ("PrometheusRule", "prometheusrules", "v1"),
    ("PrometheusAgent", "prometheusagents", "v1alpha1"),
    ("ScrapeConfig", "scrapeconfigs", "v1alpha1"),
)


def definitions(choice: CrdChoice) -> list[Object]:
    if choice == "schemaless":
        return [_schemaless(*kind) for kind in SCHEMALESS_KINDS]
    found: list[Object] = json.loads(tools.operator_crds().read_text(), object_hook=_undescribed)
    return found


def _undescribed(node: Object) -> Object:
    """Descriptions are most of the OpenAPI document, which each Pulumi run fetches and parses."""
    if isinstance(node.get("description"), str):
        del node["description"]
    return node


def install(api: Api, crds: list[Object]) -> None:
    for crd in crds:
        api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    if not processes.eventually(lambda: all(is_served(api, crd) for crd in crds)):
        missing = [crd["metadata"]["name"] for crd in crds if not is_served(api, crd)]
        raise SandboxError(f"the API server does not serve {', '.join(missing)}")


def is_served(api: Api, crd: Object) -> bool:
    spec = crd["spec"]
    # Clients find a kind through discovery, which lags behind the Established condition.
    version = next(entry["name"] for entry in spec["versions"] if entry["served"])
    discovery = api.find(f"/apis/{spec['group']}/{version}") or {}
    return any(entry["name"] == spec["names"]["plural"] for entry in discovery.get("resources", []))


def _schemaless(kind: str, plural: str, version: str) -> Object:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
