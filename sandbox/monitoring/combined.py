"""One real Prometheus that runs the jobs of many servers, each job with its own server's rights.

A process for each server would cost far more. Nothing is reloaded: the process is new each time,
because a running Prometheus keeps the watches that it has lost the right to.
"""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import urllib3

from sandbox import go_yaml, processes, tools
from sandbox.api import Object
from sandbox.errors import with_log
from sandbox.monitoring import containment
from sandbox.monitoring.operator import Shard
from sandbox.monitoring.prometheus import QUIET_SECONDS

# Every job scrapes this often and over http, so that the proxy answers each target soon.
QUICK = {"scrape_interval": "8s", "scrape_timeout": "8s", "scheme": "http"}
DISCOVERY_COUNTERS = re.compile(
    r"^prometheus_sd_(?:received_updates|kubernetes_events)_total.*", re.MULTILINE
)
POLL_SECONDS = 2
TIMEOUT_SECONDS = 300


class Server(NamedTuple):
    # The configuration file, as the operator wrote it.
    config: str
    kubeconfig: Path


class Scrape(NamedTuple):
    # The scrape config as the operator wrote it, and an active target of /api/v1/targets.
    job: Object
    target: Object


def scrape_once(
    supervisor: processes.Supervisor, proxy_url: str, servers: Mapping[Shard, Server]
) -> dict[Shard, list[Scrape]]:
    """Gives each shard's targets, all scraped. A shard whose jobs are refused is left out."""
    written, contained = {}, dict[Shard, list[Object]]()
    for number, (shard, server) in enumerate(servers.items()):
        config = next(iter(go_yaml.documents(server.config)), {})
        local = containment.contain(config, proxy_url, str(server.kubeconfig), shard.namespace)
        contained[shard] = []
        originals = config.get("scrape_configs") or []
        for original, job in zip(originals, local["scrape_configs"], strict=True):
            name = f"{number}/{job['job_name']}"
            written[name] = shard, original
            contained[shard].append(_with_limits(job, local["global"]) | QUICK | {"job_name": name})

    port = supervisor.free_port()
    name, url = f"prometheus-{port}", f"http://127.0.0.1:{port}"
    file = supervisor.folder / f"{name}.json"
    file.write_text("{}")
    command: processes.Command = [
        *(tools.prometheus(), f"--config.file={file}", f"--storage.tsdb.path={name}"),
        *(f"--web.listen-address=127.0.0.1:{port}", "--web.enable-lifecycle"),
        "--scrape.discovery-reload-interval=200ms",
    ]

    def loads(*shards: Shard) -> bool:
        jobs = [job for shard in shards for job in contained[shard]]
        file.write_text(json.dumps({"scrape_configs": jobs}, ensure_ascii=False), "utf-8")
        return _request("POST", f"{url}/-/reload").status == 200

    process = supervisor.start(name, command, {})
    try:
        process.wait_until(lambda: processes.answers(f"{url}/-/ready"))
        accepted = list(contained)
        if not loads(*accepted):
            accepted = [shard for shard in accepted if loads(shard)]
            if not loads(*accepted):
                raise with_log("Prometheus refuses the jobs only together", process.log)
        found: dict[Shard, list[Scrape]] = {shard: [] for shard in accepted}
        for target in _scraped(url, process):
            shard, job = written[target["scrapePool"]]
            found[shard].append(Scrape(job, target))
        return found
    finally:
        supervisor.stop(process)


def _with_limits(job: Object, defaults: Object) -> Object:
    """A limit that is absent or 0 is the global one, as in ScrapeConfig.Validate."""
    limits = {name: value for name, value in defaults.items() if name.endswith("_limit")}
    return job | {name: job.get(name) or value for name, value in limits.items()}


def _scraped(url: str, process: processes.Process) -> list[Object]:
    """Gives the active targets once discovery has gone quiet and each has been tried."""
    previous, changed_at = None, time.monotonic()
    deadline = changed_at + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        counters = DISCOVERY_COUNTERS.findall(_request("GET", f"{url}/metrics").data.decode())
        if counters != previous:
            previous, changed_at = counters, time.monotonic()
        elif time.monotonic() - changed_at > QUIET_SECONDS:
            answer = _request("GET", f"{url}/api/v1/targets?state=active").json()
            targets: list[Object] = answer["data"]["activeTargets"]
            # On a busy machine a scrape may time out, which says nothing about the target.
            if not any(t["health"] == "unknown" or "deadline" in t["lastError"] for t in targets):
                return targets
    raise with_log(f"Prometheus did not scrape every target in {TIMEOUT_SECONDS} s", process.log)


def _request(method: str, url: str) -> urllib3.BaseHTTPResponse:
    return urllib3.request(method, url, retries=False, timeout=120)
