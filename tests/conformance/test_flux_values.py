"""The values of a HelmRelease, against `flux debug helmrelease` on a real API server."""

import subprocess
from pathlib import Path

import pytest

from sandbox import crds, go_yaml, processes, tools
from sandbox.control_plane import ControlPlane
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.flux import values
from scrapeplan.sources.rendering.records import BrokenError, Rendered
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session
from tests.conformance.flux_generator import values_case

CASES = 60
REFUSED = "refused"


def flux(kubeconfig, *arguments):
    env = {"KUBECONFIG": str(kubeconfig), "HOME": str(kubeconfig.parent)}
    command = [tools.flux(), *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def cluster():
    """An API server with helm-controller's CRD, as the CLI has it built in."""
    with processes.supervised() as supervisor:
        plane = ControlPlane(supervisor)
        exported = flux(plane.kubeconfig, "install", "--export", "--components=helm-controller")
        bodies = [document.data for document in documents.parse(exported.stdout)]
        crds.install(plane.api, [body for body in bodies if body["kind"].endswith("Definition")])
        yield plane


@pytest.mark.parametrize("seed", range(CASES))
def test_we_merge_the_same_values_or_both_refuse(cluster, seed):
    inline, references, data = values_case(seed)
    metadata = {"name": f"case-{seed}", "namespace": "default"}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    spec = {"interval": "1m", "chartRef": {"kind": "OCIRepository", "name": "chart"}}
    release = {
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "metadata": metadata,
        "spec": spec | {"values": inline, "valuesFrom": references},
    }
    cluster.api.request("POST", "/api/v1/namespaces/default/configmaps", config_map)
    path = f"/apis/{release['apiVersion']}/namespaces/default/helmreleases"
    cluster.api.request("POST", path, release)
    real = flux(
        cluster.kubeconfig, "debug", "helmrelease", metadata["name"], "--show-values", "-n=default"
    )

    objects = {Rendered(config_map).ref: Rendered(config_map)}
    context = DeployerContext(Session(), Repository(Path()), ".", Rendered(release), objects)
    try:
        predicted = values.merge(context, list(map(values.ValuesFrom.of, references)), inline)
    except BrokenError:
        predicted = REFUSED
    assert predicted == (
        REFUSED if real.returncode else next(iter(go_yaml.documents(real.stdout)), {})
    ), real.stderr
