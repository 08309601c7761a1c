"""The real Alertmanager, alone and on loopback."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

import urllib3
import yaml

from sandbox import processes, tools
from sandbox.api import Object
from sandbox.errors import SandboxError

HOST = "127.0.0.1"


class Alertmanager:
    def __init__(self, address: str, route_prefix: str) -> None:
        self.address = address
        self.url = f"http://{address}{route_prefix.rstrip('/')}"

    def send(self, alerts: Iterable[Mapping[str, str]]) -> None:
        """Fire alerts with these labels, and wait until the inhibit rules have seen them all."""
        self._request("POST", "/api/v2/alerts", [{"labels": labels} for labels in alerts])
        # A reload ends only when the new inhibitor has read every alert.
        self._request("POST", "/-/reload")

    def alerts(self) -> list[Object]:
        """Every alert that fires, with its `labels`, `receivers` and `status.inhibitedBy`."""
        found: list[Object] = self._request("GET", "/api/v2/alerts").json()
        return found

    def muted(self) -> list[Object]:
        """The labels of the alerts that a time interval muted when they were last due."""
        groups = self._request("GET", "/api/v2/alerts/groups").json()
        alerts = (alert for group in groups for alert in group["alerts"])
        return [alert["labels"] for alert in alerts if alert["status"]["mutedBy"]]

    def _request(self, method: str, path: str, body: object = None) -> urllib3.BaseHTTPResponse:
        response = urllib3.request(method, self.url + path, json=body, timeout=60)
        if response.status != 200:
            raise SandboxError(f"Alertmanager refuses {method} {path}: {response.data.decode()}")
        return response


@contextmanager
def running(
    supervisor: processes.Supervisor, config: str, route_prefix: str = "/"
) -> Iterator[Alertmanager]:
    """Run an Alertmanager with this configuration file. Raises SandboxError if it refuses it."""
    _require_loopback(config)
    port = supervisor.free_port()
    folder = supervisor.folder / f"alertmanager-{port}"
    folder.mkdir()
    (folder / "alertmanager.yaml").write_text(config)
    server = Alertmanager(f"{HOST}:{port}", route_prefix)
    command: processes.Command = [
        *(tools.alertmanager(), "--config.file=alertmanager.yaml", "--storage.path=."),
        *(f"--web.listen-address={server.address}", f"--web.external-url={server.url}"),
        "--cluster.listen-address=",
    ]
    process = supervisor.start(folder.name, command, {}, folder)
    try:
        process.wait_until(lambda: processes.answers(f"{server.url}/-/ready"))
        yield server
    finally:
        supervisor.stop(process)


def _require_loopback(config: str) -> None:
    """Refuse a configuration with which Alertmanager could send anything beyond this machine."""
    parsed = yaml.safe_load(config)
    if parsed.keys() & {"tracing"} or "http_config" in (parsed.get("global") or {}):
        raise SandboxError("the sandbox's Alertmanager takes no tracing and no http_config")
    for receiver in parsed.get("receivers") or ():
        others = [field for field in receiver if field not in ("name", "webhook_configs")]
        webhooks = receiver.get("webhook_configs") or ()
        if any(map(receiver.get, others)) or not all(map(_is_on_loopback, webhooks)):
            raise SandboxError(f"the receiver {receiver.get('name')} is not a webhook on {HOST}")


def _is_on_loopback(webhook: Object) -> bool:
    return "http_config" not in webhook and urlsplit(webhook.get("url", "")).hostname == HOST
