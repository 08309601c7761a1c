"""etcd, kube-apiserver and kube-controller-manager on loopback, with a stand-in for the nodes."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sandbox import api, credentials, environment, processes, tools
from sandbox.pods import nodes

# The UID of kube-system, by which a stack pins its cluster. It is the same in every sandbox.
CLUSTER_UID = "5a4db0c5-0000-4000-8000-000000000001"

CONTROLLERS = (
    *("deployment", "replicaset", "replicationcontroller", "statefulset", "daemonset"),
    *("job", "cronjob", "endpoint", "endpointslice", "endpointslicemirroring"),
    *("garbagecollector", "namespace", "clusterrole-aggregation", "resourcequota"),
)
# Each of these waits for, or calls, something that only a full cluster has.
DISABLED_ADMISSION = (
    *("ServiceAccount", "Priority", "RuntimeClass", "TaintNodesByCondition"),
    *("StorageObjectInUseProtection", "MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"),
)
# Go's garbage collector would take much of the processor time of a start.
_RARE_COLLECTIONS = {"GOGC": "300"}


class ControlPlane:
    def __init__(self, supervisor: processes.Supervisor) -> None:
        """Start etcd and the API server. The controllers wait for `start_controllers`."""
        self._supervisor = supervisor
        self._folder = supervisor.folder
        self._port = supervisor.free_port()
        self._authority = credentials.new_authority()
        self.server = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = self._folder / "kubeconfig"
        self._write_credentials()
        self.api = api.Api(self.server, self._folder)
        self._etcd_url = _start_etcd(supervisor)
        self._api_server = self._start_api_server()

    def start_controllers(self) -> None:
        for name in nodes.NAMES:
            nodes.address_of(self.api, name)
        manager: processes.Command = [
            tools.controller_manager(),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(CONTROLLERS)}",
            *("--leader-elect=false", "--secure-port=0"),
            *("--kube-api-qps=5000", "--kube-api-burst=10000"),
        ]
        kubelet = [sys.executable, "-m", "sandbox.pods.kubelet", self.server, str(self._folder)]
        self._controllers = [
            self._supervisor.start("kube-controller-manager", manager, {}),
            self._supervisor.start("kubelet", kubelet, environment.ambient(), environment.CHECKOUT),
        ]

    def kubeconfig_for(self, user: str) -> Path:
        groups = []
        if user.startswith("system:serviceaccount:"):
            groups = ["system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
        path = Path(tempfile.mkdtemp(prefix="user-", dir=self._folder)) / "kubeconfig"
        self._write_kubeconfig(path, user, groups)
        return path

    @contextmanager
    def api_server_stopped(self) -> Iterator[None]:
        # The controllers restart too, or they would back off for up to a minute.
        for process in [*self._controllers, self._api_server]:
            self._supervisor.stop(process)
        try:
            yield
        finally:
            self._api_server = self._start_api_server()
            self.start_controllers()

    def compact(self) -> None:
        def etcdctl(*args: str) -> str:
            return processes.run([tools.etcdctl(), f"--endpoints={self._etcd_url}", *args], {})

        # The API server's own compactor leaves the revision in this key, where its caches look.
        key = "compact_rev_key"
        revision = json.loads(etcdctl("put", key, "0", "--write-out=json"))["header"]["revision"]
        etcdctl("put", key, str(revision))
        etcdctl("compact", str(revision))

    def _write_kubeconfig(
        self, path: Path, user: str, groups: Sequence[str]
    ) -> credentials.Identity:
        identity = credentials.new_user(self._authority, user, groups)
        path.write_text(credentials.kubeconfig(self.server, self._authority, identity))
        return identity

    def _write_credentials(self) -> None:
        admin = self._write_kubeconfig(self.kubeconfig, "admin", ["system:masters"])
        server = credentials.new_server(self._authority)
        (self._folder / api.AUTHORITY_FILE).write_bytes(self._authority.certificate_pem)
        (self._folder / api.ADMIN_FILE).write_bytes(admin.certificate_pem + admin.key_pem)
        (self._folder / "server.crt").write_bytes(server.certificate_pem)
        (self._folder / "server.key").write_bytes(server.key_pem)

    def _start_api_server(self) -> processes.Process:
        (self._folder / "egress.json").write_text(json.dumps(_no_egress()))
        command: processes.Command = [
            tools.api_server(),
            f"--etcd-servers={self._etcd_url}",
            f"--secure-port={self._port}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--tls-cert-file=server.crt", "--tls-private-key-file=server.key"),
            f"--client-ca-file={api.AUTHORITY_FILE}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://sandbox.invalid",
            "--service-account-key-file=server.key",
            "--service-account-signing-key-file=server.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-node-port-range=1-65535",
            "--endpoint-reconciler-type=none",
            "--egress-selector-config-file=egress.json",
            f"--disable-admission-plugins={','.join(DISABLED_ADMISSION)}",
            "--allow-privileged",
        ]
        process = self._supervisor.start("kube-apiserver", command, _RARE_COLLECTIONS)
        process.wait_until(
            lambda: self.api.is_ready() and self.api.find("/api/v1/namespaces/default")
        )
        return process


def _no_egress() -> api.Object:
    """Send the API server's calls to kubelets, pods and webhooks to a socket that is not there."""
    dead_end = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "no-egress"}}}
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": name, "connection": dead_end} for name in ("cluster", "controlplane")
        ],
    }


def _start_etcd(supervisor: processes.Supervisor) -> str:
    url, peer_url = (f"http://127.0.0.1:{supervisor.free_port()}" for _ in range(2))
    command: processes.Command = [
        *(tools.etcd(), "--data-dir=etcd", "--unsafe-no-fsync"),
        *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
        *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
        f"--initial-cluster=default={peer_url}",
    ]
    supervisor.start("etcd", command, {}).wait_until(lambda: processes.answers(f"{url}/health"))
    # The API server ignores a UID in a request, but keeps a namespace that it finds in storage.
    put: processes.Command = [
        *(tools.etcdctl(), f"--endpoints={url}", "put", "/registry/namespaces/kube-system")
    ]
    processes.run(put, {}, stdin=json.dumps(_kube_system()))
    return url


def _kube_system() -> api.Object:
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": "kube-system",
            "uid": CLUSTER_UID,
            "creationTimestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "labels": {"kubernetes.io/metadata.name": "kube-system"},
        },
        "spec": {"finalizers": ["kubernetes"]},
        "status": {"phase": "Active"},
    }
