"""A real Prometheus, kept in step with the configuration that the operator writes."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import urllib3

from sandbox import go_yaml, processes, progress, tools
from sandbox.api import ApiError, Object
from sandbox.errors import SandboxError, with_log
from sandbox.monitoring import containment
from sandbox.monitoring.operator import Operator, Rejection, Shard

POLL_SECONDS = 0.5
# Prometheus holds back what it has discovered for up to 7.5 s, and no flag shortens that.
QUIET_SECONDS = 8.5


class Prometheus:
    def __init__(
        self,
        supervisor: processes.Supervisor,
        operator: Operator,
        shard: Shard,
        contain: Callable[[Object], Object],
        cleanup: ExitStack,
    ) -> None:
        self._operator = operator
        self._shard = shard
        self._contain = contain
        self._lock = threading.Lock()
        self._refusal: SandboxError | None = None
        port = supervisor.free_port()
        name = f"prometheus-{port}"
        self.url = f"http://127.0.0.1:{port}"
        self._file = supervisor.folder / f"{name}.json"

        self._text = operator.config(shard) or ""
        self._write()
        storage = "agent" if shard.agent else "tsdb"
        command: processes.Command = [
            *(tools.prometheus(), f"--config.file={self._file}"),
            "--agent" if shard.agent else "--no-agent",
            *(f"--web.listen-address=127.0.0.1:{port}", "--web.enable-lifecycle"),
            *(f"--storage.{storage}.path={name}", "--scrape.discovery-reload-interval=200ms"),
        ]
        self._process = supervisor.start(name, command, {})
        cleanup.callback(supervisor.stop, self._process)
        self._process.wait_until(lambda: processes.answers(f"{self.url}/-/ready"))

        stopping = threading.Event()
        follower = threading.Thread(target=self._follow, args=[stopping], daemon=True)
        follower.start()
        cleanup.callback(follower.join)
        cleanup.callback(stopping.set)

    def targets(self) -> list[Object]:
        """The active targets, as /api/v1/targets gives them."""
        self._sync()
        if self._refusal:
            raise self._refusal
        answer = json.loads(self._request("GET", "/api/v1/targets?state=active"))
        return list(answer["data"]["activeTargets"])

    def config(self) -> list[Object]:
        """The scrape configs that the operator generated, before the sandbox's changes."""
        self._sync()
        return self._parsed().get("scrape_configs") or []

    def rejections(self) -> list[Rejection]:
        """Every object that the operator has rejected for this Prometheus, even if mended since."""
        return self._operator.rejections(self._shard)

    def set_extra_jobs(self, jobs: Sequence[Object]) -> None:
        """Run these plain scrape configs beside the monitors, as `additionalScrapeConfigs`."""
        self._operator.set_extra_jobs(self._shard, jobs)

    @contextmanager
    def reloads_held(self) -> Iterator[None]:
        """Keep the configuration during the block, as a pod does until its Secret arrives."""
        with self._lock:
            yield

    def wait_until(
        self, holds: Callable[[list[Object]], object], timeout: float = 90
    ) -> list[Object]:
        """Give the active targets as soon as `holds` is true of them."""
        deadline = time.monotonic() + timeout
        while not holds(targets := self.targets()):
            if time.monotonic() > deadline:
                message = f"Prometheus was not as awaited in {timeout} s ({len(targets)} targets)"
                raise with_log(message, self._process.log)
            time.sleep(POLL_SECONDS)
        return targets

    def settle(self, timeout: float = 300) -> list[Object]:
        """Give the active targets once the operator is idle and discovery has gone quiet."""
        previous: object = None
        changed_at = time.monotonic()

        def is_quiet(targets: list[Object]) -> bool:
            nonlocal previous, changed_at
            metrics = self._request("GET", "/metrics")
            current = (
                self._text,
                re.findall(r"^prometheus_sd_received_updates_total.*", metrics, re.MULTILINE),
                {(t["scrapePool"], t["scrapeUrl"], *sorted(t["labels"].items())) for t in targets},
            )
            if current != previous or not self._operator.is_idle():
                previous, changed_at = current, time.monotonic()
            return time.monotonic() - changed_at > QUIET_SECONDS

        return self.wait_until(is_quiet, timeout)

    def _follow(self, stopping: threading.Event) -> None:
        while not stopping.wait(POLL_SECONDS):
            try:
                self._sync()
            except ApiError:
                continue  # The API server may be stopped on purpose.

    def _sync(self) -> None:
        with self._lock:
            text = self._operator.config(self._shard)
            if text is None or text == self._text:
                return
            self._text, self._refusal = text, None
            try:
                self._write()
                self._request("POST", "/-/reload")
            except SandboxError as error:
                self._refusal = error
                progress.say(f"Prometheus keeps its last configuration: {error}")

    def _parsed(self) -> Object:
        # The operator leaves the file empty for an object that has no selector at all.
        return next(iter(go_yaml.documents(self._text)), {})

    def _write(self) -> None:
        # JSON is YAML too, and quotes every string, so Go cannot read one as another type.
        config = self._contain(self._parsed())
        self._file.write_text(json.dumps(config, ensure_ascii=False, default=str), "utf-8")

    def _request(self, method: str, path: str) -> str:
        try:
            response = urllib3.request(method, self.url + path, retries=False, timeout=120)
        except urllib3.exceptions.HTTPError as error:
            raise with_log(f"Prometheus did not answer {path}", self._process.log) from error
        if response.status != 200:
            raise SandboxError(f"Prometheus answered {path} with: {response.data.decode().strip()}")
        return response.data.decode()


@contextmanager
def running(
    supervisor: processes.Supervisor,
    operator: Operator,
    shard: Shard,
    proxy_url: str,
    kubeconfig: Path,
) -> Iterator[Prometheus]:
    def contain(config: Object) -> Object:
        return containment.contain(config, proxy_url, str(kubeconfig), shard.namespace)

    operator.wait_for(shard)
    with ExitStack() as cleanup:
        yield Prometheus(supervisor, operator, shard, contain, cleanup)
