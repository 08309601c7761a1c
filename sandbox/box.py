"""Starts a sandbox, and is the handle on it that the demo, the tests and the command line use."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sandbox import (
    applying,
    environment,
    foreground,
    monitoring,
    processes,
    progress,
    settling,
    stacks,
    tools,
)
from sandbox import crds as definitions
from sandbox.control_plane import ControlPlane
from sandbox.errors import SandboxError
from sandbox.monitoring import allocator
from sandbox.monitoring.combined import Scrape
from sandbox.monitoring.operator import Operator, Shard
from sandbox.monitoring.prometheus import Prometheus

NEEDS_PROMETHEUS = "this needs a sandbox that was started with prometheus=True"


class Sandbox:
    def __init__(
        self, supervisor: processes.Supervisor, cluster: ControlPlane, pulumi: tools.PulumiChoice
    ) -> None:
        self._supervisor = supervisor
        self._cluster = cluster
        self.folder = supervisor.folder
        self.api = cluster.api
        self.server = cluster.server
        self.kubeconfig = cluster.kubeconfig
        self._monitoring: monitoring.Monitoring | None = None
        self._prometheus: Prometheus | None = None
        environment.backend(self.folder).mkdir()
        self.env = self.env_with(pulumi=pulumi)

    def env_with(self, *, pulumi: tools.PulumiChoice, yaml: bool = False) -> dict[str, str]:
        """A complete environment for child processes, with the given Pulumi CLI on PATH.

        With `yaml`, Pulumi can run YAML programs too.
        """
        programs = [tools.pulumi(pulumi), tools.provider(), tools.kubectl()]
        programs += [tools.helm(), tools.kustomize(), *([tools.pulumi_yaml()] if yaml else [])]
        env = environment.for_commands(self.folder, self.kubeconfig, programs)
        return env | ({"PROMETHEUS_URL": self._prometheus.url} if self._prometheus else {})

    def kubectl(self, *args: str | Path, stdin: str | None = None) -> str:
        return processes.run([tools.kubectl(), *args], self.env, stdin)

    def apply(self, objects: Iterable[Mapping[str, Any]]) -> None:
        """Apply objects on the server's side, namespaces and CRDs first."""
        applying.apply(self._cluster.api, map(dict, objects))

    def settle(self, timeout: float = 180) -> None:
        """Wait until workloads have their pods, pods their states and Services their endpoints."""
        settling.wait(self._cluster.api, timeout, self._supervisor.require_running)

    def kubeconfig_for(self, user: str) -> Path:
        """The kubeconfig of a user who has no rights until RBAC gives some."""
        return self._cluster.kubeconfig_for(user)

    def api_server_stopped(self) -> AbstractContextManager[None]:
        """Refuse connections during the block, then come back on the same port with all data."""
        return self._cluster.api_server_stopped()

    def compact(self) -> None:
        """Discard etcd's history. Continue tokens expire once the API server has noticed."""
        self._cluster.compact()

    def init_stacks(self, project: Path) -> None:
        """Create a stack for each `stacks/Pulumi.<name>.yaml`, and select dev."""
        # Both CLIs read the selection as the oldest records it, but not the other way round.
        stacks.init(project, self.env_with(pulumi="oldest"))

    def run(self, command: processes.Command) -> int:
        """Run a command on this terminal, and give its exit code as a shell would."""
        return foreground.run(command, self.env, self._supervisor)

    @property
    def prometheus(self) -> Prometheus:
        """The Prometheus `monitoring/sandbox`, which selects every monitor."""
        if self._prometheus is None:
            raise SandboxError(NEEDS_PROMETHEUS)
        return self._prometheus

    def prometheus_for(
        self,
        namespace: str,
        name: str,
        shard: int = 0,
        agent: bool = False,
        user: str | None = None,
    ) -> AbstractContextManager[Prometheus]:
        """Run a Prometheus for any object. It discovers as `user`, or else as the administrator."""
        return self._started_monitoring().run(Shard(namespace, name, shard, agent), user)

    def scrape_once(self, users: Mapping[Shard, str]) -> dict[Shard, list[Scrape]]:
        """Scrape the targets of many servers in one new Prometheus. Each discovers as its user."""
        return self._started_monitoring().scrape_once(users)

    def allocator_jobs(self, prometheus_cr: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Run a target allocator with this `prometheus_cr` section, and give its jobs by name."""
        return allocator.jobs(self._supervisor, self._cluster, dict(prometheus_cr))

    @property
    def operator(self) -> Operator:
        return self._started_monitoring().operator

    def operator_is_idle(self) -> bool:
        return self._started_monitoring().operator.is_idle()

    def operator_log(self) -> str:
        """One JSON object to a line."""
        return self._started_monitoring().operator.log()

    def _started_monitoring(self) -> monitoring.Monitoring:
        if self._monitoring is None:
            raise SandboxError(NEEDS_PROMETHEUS)
        return self._monitoring

    def _start_monitoring(self, cleanup: ExitStack) -> None:
        self.kubectl("apply", "--server-side", "-f", monitoring.MANIFEST)
        self._monitoring = monitoring.Monitoring(self._supervisor, self._cluster)
        running = self._monitoring.run(monitoring.SHARD, monitoring.SERVICE_ACCOUNT)
        self._prometheus = cleanup.enter_context(running)
        self.env["PROMETHEUS_URL"] = self._prometheus.url


@contextmanager
def start(
    *,
    pulumi: tools.PulumiChoice = "current",
    crds: definitions.CrdChoice = "operator",
    prometheus: bool = False,
) -> Iterator[Sandbox]:
    if prometheus and crds != "operator":
        raise SandboxError("the operator needs its own CRDs, for the defaults that they fill in")
    # Installing can take minutes, so it comes before any server runs.
    for tool in (tools.etcd, tools.api_server, tools.kubectl, tools.provider, tools.kustomize):
        tool()
    tools.helm()
    tools.pulumi(pulumi)
    kinds = definitions.definitions(crds)
    if prometheus:
        tools.operator()
        tools.prometheus()

    with processes.supervised() as supervisor, ExitStack() as cleanup:
        with progress.step("starting the control plane"):
            cluster = ControlPlane(supervisor)
            definitions.install(cluster.api, kinds)
            # Only now, or the garbage collector would not know the new kinds for half a minute.
            cluster.start_controllers()
        box = Sandbox(supervisor, cluster, pulumi)
        if prometheus:
            with progress.step("starting the operator and Prometheus"):
                box._start_monitoring(cleanup)
        yield box
