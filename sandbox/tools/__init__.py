"""The real programs. Each function installs its tool when first called, and gives its path."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Literal

from sandbox import go_yaml, processes, progress
from sandbox.tools import cache, conda, golang

PulumiChoice = Literal["current", "oldest"]

ETCD = "3.4.16"
KUBERNETES = "1.34.3"
OLDEST_PULUMI = "3.125.0"
CURRENT_PULUMI = "3.277.0"
PULUMI_YAML = "1.36.0"
PROVIDER = "4.25.0"
OPERATOR = "0.93.0"
PROMETHEUS = "3.16.0"
OLDEST_PROMETHEUS = "2.34.0"
# Later releases embed a web interface that their Go module lacks, and so do not build from it.
ALERTMANAGER = "0.31.1"
ALLOCATOR = "0.165.0"
ACTIONLINT = "1.7.12"
HELM = "4.2.0"
OLDEST_HELM = "3.14.4"
KUSTOMIZE = "5.8.1"
FLUX = "2.8.8"
CRANE = "0.21.6"
ARGOCD = "3.4.3"

PROVIDER_DOWNLOAD_SECONDS = 60
PYTHON_HOST = (
    "pulumi-language-python",
    "pulumi-language-python-exec",
    "pulumi-analyzer-policy-python",
    "pulumi-resource-pulumi-python",
)


def etcd() -> Path:
    return conda.programs("etcd", ETCD, ["etcd"], ["etcd", "etcdctl"]) / "etcd"


def etcdctl() -> Path:
    return etcd().with_name("etcdctl")


def api_server() -> Path:
    names = ["kube-apiserver", "kube-controller-manager"]
    return conda.programs("kubernetes", KUBERNETES, ["kubernetes-server"], names) / names[0]


def controller_manager() -> Path:
    return api_server().with_name("kube-controller-manager")


def kubectl() -> Path:
    return conda.programs("kubectl", KUBERNETES, ["kubernetes-client"], ["kubectl"]) / "kubectl"


def actionlint() -> Path:
    return conda.programs("actionlint", ACTIONLINT, ["actionlint"], ["actionlint"]) / "actionlint"


def helm(version: str = HELM) -> Path:
    return conda.programs("helm", version, ["kubernetes-helm"], ["helm"]) / "helm"


def kustomize() -> Path:
    return conda.programs("kustomize", KUSTOMIZE, ["kustomize"], ["kustomize"]) / "kustomize"


def flux() -> Path:
    return conda.programs("flux", FLUX, ["flux"], ["flux"]) / "flux"


def argocd() -> Path:
    return conda.programs("argocd", ARGOCD, ["argocd-cli"], ["argocd"]) / "argocd"


def crane() -> Path:
    """`crane registry serve` is go-containerregistry's OCI registry."""
    return conda.programs("crane", CRANE, ["crane"], ["crane"]) / "crane"


def pulumi(choice: PulumiChoice) -> Path:
    packages = ["pulumi-core", "pulumi-sdk-python"]
    oldest = conda.programs("pulumi", OLDEST_PULUMI, packages, ["pulumi", *PYTHON_HOST])
    if choice == "oldest":
        return oldest / "pulumi"

    def install(folder: Path) -> None:
        stamp = f"github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v{CURRENT_PULUMI}"
        golang.build("pulumi", "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi", folder, stamp)
        # Pulumi warns on every run unless its language host lies beside it.
        for name in PYTHON_HOST:
            shutil.copy(oldest / name, folder)

    return cache.installed("pulumi", CURRENT_PULUMI, install) / "pulumi"


def pulumi_yaml() -> Path:
    """The language host of YAML programs. Its module pins the CLI's libraries where it can."""
    name = "pulumi-language-yaml"

    def install(folder: Path) -> None:
        stamp = f"github.com/pulumi/pulumi-yaml/pkg/version.Version=v{PULUMI_YAML}"
        golang.build("yaml", f"github.com/pulumi/pulumi-yaml/cmd/{name}", folder, stamp)
        (folder / "yaml").rename(folder / name)

    return cache.installed(name, PULUMI_YAML, install) / name


def provider() -> Path:
    name = "pulumi-resource-kubernetes"

    def install(folder: Path) -> None:
        if not _download_provider(folder / name):
            progress.say("the official Kubernetes provider cannot be downloaded, so it is built")
            golang.build("provider", ".", folder, f"main.version={PROVIDER}")
            (folder / "provider").rename(folder / name)
            source = golang.source("provider", "github.com/pulumi/pulumi-kubernetes/provider/v4")
            shutil.copyfile(source / "cmd" / name / "schema.json", folder / "schema.json")

    return cache.installed("kubernetes-provider", PROVIDER, install) / name


def operator() -> Path:
    def install(folder: Path) -> None:
        package = "github.com/prometheus-operator/prometheus-operator/cmd/operator"
        stamp = f"github.com/prometheus/common/version.Version={OPERATOR}"
        golang.build("operator", package, folder, stamp)

    return cache.installed("prometheus-operator", OPERATOR, install) / "operator"


def operator_crds() -> Path:
    """The operator's CRDs as a JSON list, which loads seconds faster than their YAML."""

    def install(folder: Path) -> None:
        printed = processes.run([operator(), "full-crds"], {})
        crds = go_yaml.documents(printed)
        (folder / "crds.json").write_text(json.dumps(crds))

    return cache.installed("prometheus-operator-crds", OPERATOR, install) / "crds.json"


def prometheus() -> Path:
    return _prometheus_program("prometheus")


def oldest_prometheus() -> Path:
    folder = conda.programs("prometheus", OLDEST_PROMETHEUS, ["prometheus"], ["prometheus"])
    return folder / "prometheus"


def promtool() -> Path:
    return _prometheus_program("promtool")


def _prometheus_program(name: str) -> Path:
    def install(folder: Path) -> None:
        package = f"github.com/prometheus/prometheus/cmd/{name}"
        stamp = f"github.com/prometheus/common/version.Version={PROMETHEUS}"
        golang.build("prometheus", package, folder, stamp, "remove_all_sd,enable_kubernetes_sd")
        (folder / "prometheus").rename(folder / name)

    return cache.installed(name, PROMETHEUS, install) / name


def alertmanager() -> Path:
    return _alertmanager_program("alertmanager")


def amtool() -> Path:
    return _alertmanager_program("amtool")


def _alertmanager_program(name: str) -> Path:
    def install(folder: Path) -> None:
        package = f"github.com/prometheus/alertmanager/cmd/{name}"
        stamp = f"github.com/prometheus/common/version.Version={ALERTMANAGER}"
        golang.build("alertmanager", package, folder, stamp)
        (folder / "alertmanager").rename(folder / name)

    return cache.installed(name, ALERTMANAGER, install) / name


def allocator() -> Path:
    def install(folder: Path) -> None:
        package = "github.com/open-telemetry/opentelemetry-operator/cmd/otel-allocator"
        stamp = f"github.com/prometheus/common/version.Version={ALLOCATOR}"
        golang.build("allocator", package, folder, stamp)

    return cache.installed("target-allocator", ALLOCATOR, install) / "allocator"


def install_all() -> None:
    for tool in (etcd, api_server, kubectl, actionlint, provider, operator_crds, prometheus):
        tool()
    for tool in (promtool, oldest_prometheus, alertmanager, amtool, helm, kustomize, crane, flux):
        tool()
    pulumi("current")
    pulumi_yaml()
    allocator()


def _download_provider(destination: Path) -> bool:
    command: processes.Command = [
        pulumi("oldest"),
        *("plugin", "install", "resource", "kubernetes", PROVIDER),
    ]
    with processes.supervised() as supervisor, suppress(subprocess.TimeoutExpired):
        home = supervisor.folder
        env = os.environ | {"PULUMI_HOME": str(home), "PULUMI_SKIP_UPDATE_CHECK": "true"}
        if supervisor.start("download", command, env).handle.wait(PROVIDER_DOWNLOAD_SECONDS) == 0:
            plugin = home / "plugins" / f"resource-kubernetes-v{PROVIDER}"
            shutil.move(plugin / destination.name, destination)
    return destination.exists()
