"""The real prometheus-operator and Prometheus, with every scrape answered on loopback."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from sandbox import environment, processes
from sandbox.control_plane import ControlPlane
from sandbox.monitoring import combined, prometheus
from sandbox.monitoring.operator import Operator, Shard

MANIFEST = Path(__file__).with_name("sandbox-prometheus.yaml")
SHARD = Shard("monitoring", "sandbox")
SERVICE_ACCOUNT = "system:serviceaccount:monitoring:sandbox"


class Monitoring:
    def __init__(self, supervisor: processes.Supervisor, cluster: ControlPlane) -> None:
        self._supervisor = supervisor
        self._cluster = cluster
        self._proxy_url = _start_proxy(supervisor)
        self.operator = Operator(supervisor, cluster)

    def run(self, shard: Shard, user: str | None) -> AbstractContextManager[prometheus.Prometheus]:
        kubeconfig = self._cluster.kubeconfig_for(user) if user else self._cluster.kubeconfig
        return prometheus.running(
            self._supervisor, self.operator, shard, self._proxy_url, kubeconfig
        )

    def scrape_once(self, users: Mapping[Shard, str]) -> dict[Shard, list[combined.Scrape]]:
        kubeconfigs = {user: self._cluster.kubeconfig_for(user) for user in set(users.values())}
        while True:
            configs = {shard: self.operator.config(shard) or "" for shard in users}
            servers = {s: combined.Server(configs[s], kubeconfigs[users[s]]) for s in users}
            found = combined.scrape_once(self._supervisor, self._proxy_url, servers)
            # The operator may still have been at work.
            if all((self.operator.config(shard) or "") == configs[shard] for shard in users):
                return found


def _start_proxy(supervisor: processes.Supervisor) -> str:
    port = supervisor.free_port()
    command = [sys.executable, "-m", "sandbox.monitoring.proxy", str(port)]
    proxy = supervisor.start("scrape-proxy", command, environment.ambient(), environment.CHECKOUT)
    url = f"http://127.0.0.1:{port}"
    proxy.wait_until(lambda: processes.answers(url))
    return url
