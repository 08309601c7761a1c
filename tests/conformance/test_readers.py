"""Autoscalers that the real API server holds, under a change that only the files have."""

import json

from tests.builders import as_yaml, manifest, namespace, scrapeplan
from tests.rules.readers.objects import adapter, adapter_rule, autoscaler, scaler
from tests.rules.worlds import app, by_name, server

NAMESPACE = "readers"
OWN = {"serviceMonitorNamespaceSelector": None, "podMonitorSelector": None, "ruleSelector": None}
ANY_FIELDS = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
VERSION = {"name": "v1alpha1", "served": True, "storage": True}
CRD = manifest(
    *("apiextensions.k8s.io/v1", "CustomResourceDefinition", "scaledobjects.keda.sh", None),
    spec={
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [VERSION | {"schema": {"openAPIV3Schema": ANY_FIELDS}}],
    },
)
MAY_DISCOVER = manifest(
    *("rbac.authorization.k8s.io/v1", "RoleBinding", "prometheus", NAMESPACE),
    roleRef={
        "apiGroup": "rbac.authorization.k8s.io",
        "kind": "ClusterRole",
        "name": "cluster-admin",
    },
    subjects=[{"kind": "ServiceAccount", "name": "default", "namespace": NAMESPACE}],
)


def test_the_autoscalers_of_a_cluster_go_blind(shared_box, capsys, tmp_path, monkeypatch):
    target = {"type": "AverageValue", "averageValue": "5"}
    hpa = autoscaler(namespace=NAMESPACE, target=target)
    hpa["spec"] |= {"maxReplicas": 2, "scaleTargetRef": {"kind": "Deployment", "name": "web"}}
    hpa["spec"]["scaleTargetRef"]["apiVersion"] = "apps/v1"
    query = f'http_requests_total{{job="web",namespace="{NAMESPACE}"}}'
    shared_box.apply([namespace(NAMESPACE), CRD, hpa, scaler(query, "", namespace=NAMESPACE)])
    for side, dropped in (("base", "other"), ("head", "http_.*")):
        web = app(namespace=NAMESPACE, metricRelabelings=[by_name("drop", dropped)])
        (tmp_path / side).mkdir()
        files = as_yaml(
            server("readers", namespace=NAMESPACE, **OWN),
            MAY_DISCOVER,
            *web,
            *adapter(adapter_rule(), address=""),
        )
        (tmp_path / side / "all.yaml").write_text(files)
    monkeypatch.chdir(tmp_path / "head")
    monkeypatch.setenv("KUBECONFIG", str(shared_box.kubeconfig))
    arguments = ("diff", "-f", ".", "--base", "../base", "--cluster", "-o", "json")
    output = scrapeplan(capsys, *arguments)[1]
    shared_box.kubectl("delete", "hpa,scaledobjects", "--all", f"--namespace={NAMESPACE}")
    assert "hunter2" not in output
    assert [(entry["name"], entry["certain"]) for entry in json.loads(output)["rules"]] == [
        ("scaler", True),
        ("hpa/http_requests_per_second", True),
    ], output
