"""Starts a sandbox, and is the handle on it that the demo, the tests and the command line use."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from sandbox import crds as definitions
from sandbox import environment, foreground, processes, progress, settling, stacks, tools
from sandbox.control_plane import ControlPlane


class Sandbox:
    def __init__(
        self, supervisor: processes.Supervisor, cluster: ControlPlane, pulumi: tools.PulumiChoice
    ) -> None:
        self._supervisor = supervisor
        self._cluster = cluster
        self.folder = supervisor.folder
        self.server = cluster.server
        self.kubeconfig = cluster.kubeconfig
        environment.backend(self.folder).mkdir()
        self.env = self.env_with(pulumi=pulumi)

    def env_with(self, *, pulumi: tools.PulumiChoice) -> dict[str, str]:
        """A complete environment for child processes, with the given Pulumi CLI on PATH."""
        programs = [tools.pulumi(pulumi), tools.provider(), tools.kubectl()]
        return environment.for_commands(self.folder, self.kubeconfig, programs)

    def kubectl(self, *args: str | Path, stdin: str | None = None) -> str:
        return processes.run([tools.kubectl(), *args], self.env, stdin)

    def apply(self, objects: Iterable[Mapping[str, Any]]) -> None:
        """Apply objects on the server's side, namespaces first."""
        if items := sorted(objects, key=lambda item: item.get("kind") != "Namespace"):
            manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, default=str)
            self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=manifest)

    def settle(self, timeout: float = 180) -> None:
        """Wait until workloads have their pods, pods their states and Services their endpoints."""
        settling.wait(self._cluster.api, timeout, self._supervisor.require_running)

    def kubeconfig_for(self, user: str) -> Path:
        """The kubeconfig of a user who has no rights until RBAC gives some."""
        return self._cluster.kubeconfig_for(user)

    def api_server_stopped(self) -> AbstractContextManager[None]:
        """Refuse connections during the block, then come back on the same port with all data."""
        return self._cluster.api_server_stopped()

    def init_stacks(self, project: Path) -> None:
        """Create a stack for each `stacks/Pulumi.<name>.yaml`, and select dev."""
        stacks.init(project, self.env)

    def run(self, command: processes.Command) -> int:
        """Run a command on this terminal, and give its exit code as a shell would."""
        return foreground.run(command, self.env, self._supervisor)


@contextmanager
def start(
    *, pulumi: tools.PulumiChoice = "current", crds: definitions.CrdChoice = "operator"
) -> Iterator[Sandbox]:
    # Installing can take minutes, so it comes before any server runs.
    for tool in (tools.etcd, tools.api_server, tools.kubectl, tools.provider):
        tool()
    tools.pulumi(pulumi)
    kinds = definitions.definitions(crds)

    with processes.supervised() as supervisor:
        with progress.step("starting the control plane"):
            cluster = ControlPlane(supervisor)
            definitions.install(cluster.api, kinds)
            # Only now, or the garbage collector would not know the new kinds for half a minute.
            cluster.start_controllers()
        yield Sandbox(supervisor, cluster, pulumi)
