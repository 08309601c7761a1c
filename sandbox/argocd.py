"""Argo CD's own programs against a sandbox's API server, to learn what they would apply.

The application controller binds its metrics port to every interface. So the programs start only
in a network namespace that has nothing but loopback, where their default ports are free too.
"""

import json
import os
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import urllib3

from sandbox import crds, processes, tools
from sandbox.api import Object
from sandbox.control_plane import ControlPlane
from sandbox.errors import SandboxError
from sandbox.tools import conda

NAMESPACE = "argocd"
REDIS = "7.2.11"
_API = "/apis/argoproj.io/v1alpha1"
_SERVER = "http://127.0.0.1:8080"
_REPO_SERVER = "127.0.0.1:8081"
_REDIS = "--redis=127.0.0.1:6379"


class ArgoCD:
    def __init__(self, supervisor: processes.Supervisor, plugin: Object) -> None:
        """Start an API server, Redis, the repo server and a config management plugin."""
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise SandboxError("Argo CD needs a network namespace of its own. Use `unshare -rn`")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        self._supervisor = supervisor
        self._control_plane = ControlPlane(supervisor)
        self._api = self._control_plane.api
        crds.install(self._api, [_crd(k) for k in ("Application", "ApplicationSet", "AppProject")])
        for resource in _required_objects():
            self.apply(resource)
        supervisor.start("redis", [_redis(), "--bind", "127.0.0.1", "--save", ""], {})
        (supervisor.folder / "plugin.yaml").write_text(json.dumps(plugin))
        self._start("cmp-server", f"--config-dir-path={supervisor.folder}")
        repo_server = self._start(
            "repo-server", _REDIS, "--address=127.0.0.1", "--parallelismlimit=2"
        )
        repo_server.wait_until(lambda: processes.answers("http://127.0.0.1:8084/healthz"))

    def apply(self, resource: Object) -> None:
        """Create or replace an object, and its namespace."""
        namespace = resource["metadata"]["namespace"]
        if not self._api.find(f"/api/v1/namespaces/{namespace}"):
            self._api.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        path = f"{_path(resource)}?fieldManager=sandbox&force=true"
        self._api.request("PATCH", path, resource, "application/apply-patch+yaml")

    @contextmanager
    def application_controller(self, namespaces: str) -> Iterator[None]:
        """Run the controller, which also watches these namespaces, and the API that reads it."""
        flags = (
            *(_REDIS, f"--repo-server={_REPO_SERVER}", f"--namespace={NAMESPACE}"),
            f"--application-namespaces={namespaces}",
        )
        server = self._start(
            "server", *flags, "--address=127.0.0.1", "--insecure", "--disable-auth"
        )
        server.wait_until(lambda: processes.answers(f"{_SERVER}/healthz"))
        controller = self._start("application-controller", *flags, "--status-processors=2")
        yield
        self._supervisor.stop(controller)
        self._supervisor.stop(server)

    @contextmanager
    def applicationset_controller(self, env: Mapping[str, str]) -> Iterator[None]:
        flags = (f"--argocd-repo-server={_REPO_SERVER}", f"--namespace={NAMESPACE}")
        addresses = (
            f"--{name}-addr=127.0.0.1:{self._supervisor.free_port()}"
            for name in ("metrics", "probe", "webhook")
        )
        controller = self._start("applicationset-controller", *flags, *addresses, env=env)
        yield
        self._supervisor.stop(controller)

    def conditions(self, resource: Object) -> list[Object] | None:
        """Give the conditions of an Application or ApplicationSet, or None before it has any."""
        self._supervisor.require_running()
        live = self._api.request("GET", _path(resource))
        status = live.get("status", {})
        conditions: list[Object] = status.get("conditions", [])
        # The controller drops empty options from a source after its first look, and looks again.
        compared = status.get("sync", {}).get("comparedTo", {}).get("source", {})
        if compared.get("repoURL") and compared.keys() != live["spec"]["source"].keys():
            return None
        return conditions if conditions or status.get("reconciledAt") else None

    def target_state(self, application: Object) -> list[Object]:
        """Give the objects that a sync of the Application would apply, without its hooks."""
        name, namespace = (application["metadata"][key] for key in ("name", "namespace"))
        url = f"{_SERVER}/api/v1/applications/{name}/managed-resources?appNamespace={namespace}"
        response = urllib3.request("GET", url, retries=False, timeout=60)
        if response.status != 200:
            raise SandboxError(f"GET {url}: {response.data.decode()}")
        return [json.loads(item["targetState"]) for item in response.json().get("items") or ()]

    def generated(self, application_set: Object) -> list[Object]:
        """Give the Applications that an ApplicationSet owns."""
        name = application_set["metadata"]["name"]
        return [
            application
            for application in self._api.items(f"{_API}/applications")
            for owner in application["metadata"].get("ownerReferences", ())
            if owner["name"] == name
        ]

    def delete(self, resource: Object) -> None:
        self._api.request("DELETE", _path(resource))

    def _start(
        self, name: str, *flags: str, env: Mapping[str, str] | None = None
    ) -> processes.Process:
        folder = str(self._supervisor.folder)
        # Argo CD 3.4 ships Helm 3.
        programs = (tools.helm(tools.OLDEST_HELM).parent, tools.kustomize().parent, os.defpath)
        environment = {
            "ARGOCD_BINARY_NAME": f"argocd-{name}",
            # With this, Argo CD's own cluster is the one in KUBECONFIG.
            "ARGOCD_FAKE_IN_CLUSTER": "true",
            "KUBECONFIG": str(self._control_plane.kubeconfig),
            "ARGOCD_GPG_ENABLED": "false",
            "PATH": os.pathsep.join(map(str, programs)),
            **dict.fromkeys(("HOME", "TMPDIR", "ARGOCD_PLUGINSOCKFILEPATH"), folder),
            **dict.fromkeys(("ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH"), folder),
            **(env or {}),
        }
        return self._supervisor.start(name, [tools.argocd(), *flags], environment)


def install_programs() -> None:
    """Install all that `ArgoCD` runs, since nothing can be fetched inside its network namespace."""
    for tool in (tools.argocd, tools.etcd, tools.api_server, tools.kustomize, _redis):
        tool()
    tools.helm(tools.OLDEST_HELM)


def _redis() -> Path:
    return conda.programs("redis", REDIS, ["redis-server"], ["redis-server"]) / "redis-server"


def _path(resource: Object) -> str:
    api = "/api/v1" if resource["apiVersion"] == "v1" else _API
    metadata, plural = resource["metadata"], f"{resource['kind'].lower()}s"
    return f"{api}/namespaces/{metadata['namespace']}/{plural}/{metadata['name']}"


def _crd(kind: str) -> Object:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
    if kind == "ApplicationSet":
        version["subresources"] = {"status": {}}
    return {
        "metadata": {"name": f"{plural}.argoproj.io"},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def _required_objects() -> list[Object]:
    def metadata(name: str) -> Object:
        labels = {"app.kubernetes.io/part-of": "argocd"}
        return {"name": name, "namespace": NAMESPACE, "labels": labels}

    allows_everything = {
        "sourceRepos": ["*"],
        "sourceNamespaces": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm")},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret")},
        {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "AppProject",
            "metadata": metadata("default"),
            "spec": allows_everything,
        },
    ]
