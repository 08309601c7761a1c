"""OpenTelemetry's real target allocator, run outside the cluster. It never scrapes."""

import json

import urllib3

from sandbox import processes, tools
from sandbox.api import Object
from sandbox.control_plane import ControlPlane
from sandbox.errors import SandboxError

_SCRAPE_CONFIGS = "/apis/monitoring.coreos.com/v1alpha1/scrapeconfigs"


def jobs(
    supervisor: processes.Supervisor, cluster: ControlPlane, prometheus_cr: Object
) -> dict[str, Object]:
    """Give the scrape configs that it hands to collectors, by name. It must select some monitor."""
    if "scrape_config_selector" in prometheus_cr:
        _refuse_other_discovery(cluster)
    port = supervisor.free_port()
    name, url = f"allocator-{port}", f"http://127.0.0.1:{port}"
    config = {
        "collector_namespace": "default",
        "collector_selector": {"matchLabels": {"app.kubernetes.io/component": "none"}},
        "prometheus_cr": prometheus_cr | {"enabled": True},
    }
    file = supervisor.folder / f"{name}.json"
    file.write_text(json.dumps(config))
    command: processes.Command = [
        *(tools.allocator(), f"--config-file={file}", f"--listen-addr=127.0.0.1:{port}"),
        f"--kubeconfig-path={cluster.kubeconfig}",
    ]

    def served() -> dict[str, Object]:
        found: dict[str, Object] = {}
        if processes.answers(f"{url}/readyz"):
            found = urllib3.request("GET", f"{url}/scrape_configs", timeout=60).json()
        return found

    process = supervisor.start(name, command, {})
    try:
        # It reads no monitor before it has listed them all.
        process.wait_until(served)
        return served()
    finally:
        supervisor.stop(process)


def _refuse_other_discovery(cluster: ControlPlane) -> None:
    """The allocator would run that discovery, which goes past the sandbox."""
    for each in cluster.api.request("GET", _SCRAPE_CONFIGS)["items"]:
        if field := next((name for name in each["spec"] if name.endswith("SDConfigs")), None):
            raise SandboxError(f"the ScrapeConfig {each['metadata']['name']} has {field}")
