"""Envoy Gateway's row gives the pods that Envoy Gateway's own tests expect of it."""

import shutil

import pytest
import yaml

from sandbox.tools import cache, golang
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated import making, table
from tests.builders import inventory, rows
from tests.features.diff.test_operated import DISABLED, envoy_deployment, gateway

(ROW,) = (row for row in table.ROWS if row.upstream.startswith("envoyproxy/gateway "))
VERSION = ROW.upstream.split()[1].rstrip(":")
OVERRIDDEN = {"pod": {"labels": {"label1": "value1-override"}}}
INFRASTRUCTURE = {"labels": {"label1": "value1", "label2": "value2"}}


@pytest.fixture(scope="module")
def testdata():
    def install(folder):
        source = golang.download("github.com/envoyproxy/gateway", VERSION)
        for file in source.glob("internal/infrastructure/kubernetes/proxy/testdata/d*s/*.yaml"):
            shutil.copyfile(file, folder / f"{file.parent.name}-{file.name}")

    return cache.installed("envoy-gateway-testdata", VERSION, install)


def pods_of(workload):
    ports = [(port.container, port.name, port.number) for port in workloads.tcp_ports(workload)]
    return workload.ref.namespace, workloads.pod_labels(workload), ports


@rows(
    "file, infrastructure, proxy",
    default=("deployments-default", {}, {}),
    without_metrics=("deployments-disable-prometheus", {}, DISABLED),
    labels=(
        "deployments-override-labels-and-annotations",
        INFRASTRUCTURE,
        envoy_deployment(**OVERRIDDEN),
    ),
    daemon_set_without_metrics=("daemonsets-disable-prometheus", {}, DISABLED),
    daemon_sets_labels=(
        "daemonsets-override-labels-and-annotations",
        INFRASTRUCTURE,
        {"provider": {"kubernetes": {"envoyDaemonSet": OVERRIDDEN}}},
    ),
)
def test_labels_and_ports(testdata, file, infrastructure, proxy):
    of_class, own, settings = gateway(**proxy)
    own["metadata"] = {"name": "default", "namespace": "default"}
    own["spec"]["infrastructure"] = infrastructure
    (operated,) = making.of(inventory(of_class, own, settings))
    (real,) = inventory(yaml.safe_load((testdata / f"{file}.yaml").read_text())).objects.values()
    assert [pods_of(workload) for _, workload in operated.workloads] == [pods_of(real)]
