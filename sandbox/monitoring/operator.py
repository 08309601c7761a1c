"""The real prometheus-operator, run outside the cluster, and what it makes of a Prometheus."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import urllib3

from sandbox import processes, tools
from sandbox.api import Object
from sandbox.control_plane import ControlPlane
from sandbox.errors import SandboxError, with_log

QUEUE_METRIC = re.compile(
    r"^prometheus_operator_workqueue_(adds_total|work_duration_seconds_count)"
    r'\{.*name="(prometheus|prometheusagent)"\} (\S+)$',
    re.MULTILINE,
)


@dataclass(frozen=True)
class Shard:
    """One shard of a Prometheus or PrometheusAgent object."""

    namespace: str
    name: str
    number: int = 0
    agent: bool = False

    @property
    def kind(self) -> str:
        return "PrometheusAgent" if self.agent else "Prometheus"

    @property
    def path(self) -> str:
        version, plural = ("v1alpha1", "prometheusagents") if self.agent else ("v1", "prometheuses")
        group = f"/apis/monitoring.coreos.com/{version}"
        return f"{group}/namespaces/{self.namespace}/{plural}/{self.name}"

    @property
    def secret(self) -> str:
        return f"{'prom-agent' if self.agent else 'prometheus'}-{self.name}"

    @property
    def stateful_set(self) -> str:
        return f"{self.secret}-shard-{self.number}" if self.number else self.secret


@dataclass(frozen=True, order=True)
class Rejection:
    kind: str
    namespace: str
    name: str
    reason: str


class Operator:
    def __init__(self, supervisor: processes.Supervisor, cluster: ControlPlane) -> None:
        self._api = cluster.api
        address = f"127.0.0.1:{supervisor.free_port()}"
        self._url = f"http://{address}"
        command: processes.Command = [
            *(tools.operator(), f"--web.listen-address={address}", "--log-format=json"),
            "--prometheus-config-reloader=never-pulled:sandbox",
        ]
        self._process = supervisor.start(
            "operator", command, {"KUBECONFIG": str(cluster.kubeconfig)}
        )
        self._process.wait_until(lambda: processes.answers(f"{self._url}/healthz"))

    def log(self) -> str:
        return self._process.log.read_text()

    def is_idle(self) -> bool:
        """Whether every reconciliation that was queued has ended."""
        self._process.require_running()
        metrics = urllib3.request("GET", f"{self._url}/metrics", timeout=30).data.decode()
        counts = QUEUE_METRIC.findall(metrics)
        return sum(float(n) if name == "adds_total" else -float(n) for name, _, n in counts) == 0

    def wait_for(self, shard: Shard) -> None:
        title = f"{shard.kind} {shard.namespace}/{shard.name}"
        found = self._api.find(shard.path)
        if found is None:
            raise SandboxError(f"there is no {title}")
        if not 0 <= shard.number < (found["spec"].get("shards") or 1):
            raise SandboxError(f"{title} has no shard {shard.number}")

        def is_configured() -> bool:
            self._process.require_running()
            status = self._api.request("GET", shard.path).get("status", {})
            for condition in status.get("conditions", []):
                if condition.get("reason") == "ReconciliationFailed":
                    raise SandboxError(f"the operator refuses {title}: {condition['message']}")
            return self.config(shard) is not None

        if not processes.eventually(is_configured):
            raise with_log(f"the operator did not configure {title}", self._process.log)

    def config(self, shard: Shard) -> str | None:
        """The configuration file as the shard's first pod would get it, if there is one yet."""
        scope = f"namespaces/{shard.namespace}"
        secret = self._api.find(f"/api/v1/{scope}/secrets/{shard.secret}")
        workload = self._api.find(f"/apis/apps/v1/{scope}/statefulsets/{shard.stateful_set}")
        if secret is None or workload is None:
            return None
        text = gzip.decompress(base64.b64decode(secret["data"]["prometheus.yaml.gz"])).decode()
        # In a pod, the reloader fills in these references from its environment.
        containers = workload["spec"]["template"]["spec"]["containers"]
        reloader = next(item for item in containers if item["name"] == "config-reloader")
        values = {entry["name"]: entry.get("value", "") for entry in reloader["env"]}
        values["POD_NAME"] = f"{shard.stateful_set}-0"
        return re.sub(r"\$\((\w+)\)", lambda match: values.get(match[1], match[0]), text)

    def alertmanager_config(self, namespace: str, name: str) -> str | None:
        """The configuration file that an Alertmanager's pods get, or None if it is refused.

        It waits for the object's present spec to be reconciled, but not for a later edit of a
        Secret or an AlertmanagerConfig.
        """
        scope = f"namespaces/{namespace}"

        def reconciled() -> Object:
            self._process.require_running()
            path = f"/apis/monitoring.coreos.com/v1/{scope}/alertmanagers/{name}"
            found = self._api.request("GET", path)
            for condition in found.get("status", {}).get("conditions", []):
                is_current = condition.get("observedGeneration") == found["metadata"]["generation"]
                if condition["type"] == "Reconciled" and is_current:
                    return {} if condition.get("reason") == "NotFound" else dict(condition)
            return {}

        if not processes.eventually(reconciled):
            title = f"Alertmanager {namespace}/{name}"
            raise with_log(f"the operator did not configure {title}", self._process.log)
        if reconciled()["status"] != "True":
            return None
        secret = self._api.request("GET", f"/api/v1/{scope}/secrets/alertmanager-{name}-generated")
        return gzip.decompress(base64.b64decode(secret["data"]["alertmanager.yaml.gz"])).decode()

    def set_extra_jobs(self, shard: Shard, jobs: Sequence[Object]) -> None:
        name, secrets = (
            f"{shard.secret}-extra-jobs",
            f"/api/v1/namespaces/{shard.namespace}/secrets",
        )
        secret = {"metadata": {"name": name}, "stringData": {"jobs": json.dumps(list(jobs))}}
        if self._api.find(f"{secrets}/{name}"):
            self._api.request("PUT", f"{secrets}/{name}", secret)
        else:
            self._api.request("POST", secrets, secret)
        reference = {"additionalScrapeConfigs": {"name": name, "key": "jobs"}}
        self._api.request("PATCH", shard.path, {"spec": reference})

    def rejections(self, shard: Shard) -> list[Rejection]:
        # The log has them all at once, whereas events arrive late and are dropped under load.
        lines = [line for line in self.log().split("\n")[:-1] if '"skipping object"' in line]
        source = (f"{shard.kind.lower()}-controller", f"{shard.namespace}/{shard.name}")
        found = set()
        for entry in map(json.loads, lines):
            if (entry["component"], entry["key"]) == source:
                namespace, name = entry["object"].split("/")
                found.add(Rejection(entry["kind"], namespace, name, entry["error"]))
        return sorted(found)
