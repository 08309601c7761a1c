"""A watcher under random edits, kills and an outage of the API server."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import sandbox
from benchmarks import appliers, watchers, workloads
from benchmarks.measuring import Row
from benchmarks.watchers import Watcher
from sandbox import Sandbox, environment, processes
from sandbox.api import Api, ApiError, Object
from scrapeplan.inventory import ownership
from scrapeplan.inventory.kubernetes import selectors

_APPS = 12
_SERVICES = "/api/v1/namespaces/{}/services"
_MONITORS = "/apis/monitoring.coreos.com/v1/namespaces/{}/servicemonitors"
_MEMORY = "process_resident_memory_bytes"


class Outcome(NamedTuple):
    # Each time that a wanted target lost its Service or monitor, and each difference at the end.
    faults: list[str]
    log: str
    # The watcher's megabytes after each edit since its last restart.
    memory: list[float]


def rows(folder: Path) -> Iterator[Row]:
    with sandbox.start() as box:
        outcome = soak(box, folder, "soak", seed=1, edits=200, kills=10)
    if outcome.faults:
        raise SystemExit("\n".join([outcome.log, *outcome.faults]))
    work = "`watch`, memory after 200 edits, 10 kills and an outage"
    yield Row(work, "80 edits earlier", outcome.memory[-1], outcome.memory[-81], 1.1, "MB")


def soak(box: Sandbox, folder: Path, namespace: str, seed: int, edits: int, kills: int) -> Outcome:
    """The kills and the outage fall in the first half, so that one process lives the second."""
    chance, team = random.Random(seed), _Team(box, namespace)
    backend = f"{box.env['PULUMI_BACKEND_URL']}?metadata=skip"
    env = box.env | {"PULUMI_BACKEND_URL": backend, "PULUMI_SKIP_CHECKPOINTS": "true"}
    guard = {"maxCount": _APPS}
    up = appliers.our_stack(box, folder, "shared", namespaces=[namespace], deletionGuard=guard)
    watchers.commit(folder)
    locks = environment.backend(box.folder) / ".pulumi/locks/organization" / folder.name
    outage, *killed = chance.sample(range(1, edits // 2), kills + 1)
    memory = []
    with watchers.running(folder, env) as watcher:
        watcher.settle()
        for step in range(edits):
            team.edit(chance)
            if step in killed:
                team.ask(0, chance)
                _kill_in_a_run(watcher, locks, chance)
                # On a slow machine, the kills would otherwise let no run finish.
                watcher.settle()
            if step == outage:
                with box.api_server_stopped():
                    time.sleep(5)
            time.sleep(chance.uniform(0, 2))
            team.inspect()
            if step >= edits // 2:
                memory.append(watcher.metrics()[_MEMORY] / 2**20)
        watcher.settle()
        team.inspect()
        faults = [*team.faults, *team.differences()]
        faults += [f"SIGTERM gave the exit code {code}" for code in [watcher.terminate()] if code]
        log = watcher.log
    before = team.versions()
    up()
    faults += ["a fresh `up` changed objects"] if team.versions() != before else []
    faults += processes.run(["scrapeplan", "prune", "-s", "dev"], env, cwd=folder).splitlines()
    return Outcome(faults, log, memory)


def _kill_in_a_run(watcher: Watcher, locks: Path, chance: random.Random) -> None:
    earlier = set(locks.rglob("*.json"))
    watcher.wait_until(lambda: set(locks.rglob("*.json")) - earlier)
    time.sleep(chance.uniform(0, 2.5))
    spare_watcher = chance.random() < 0.3
    watcher.kill(spare_watcher)
    if not spare_watcher:
        watcher.start()


class _Team:
    """Edits one namespace, and knows by itself which of its workloads must be scraped."""

    def __init__(self, box: Sandbox, namespace: str) -> None:
        self._box, self._namespace, self._api = box, namespace, Api(box.server, box.folder)
        self.faults: list[str] = []
        self._paths: dict[int, str] = {}
        # For a wanted workload that was seen to be served, the UID of its Service.
        self._served: dict[int, str] = {}
        # Services that were unwanted for a time, and that a run may be about to delete.
        self._doomed: set[str] = set()
        box.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}])
        for app in range(_APPS):
            self._deploy(app, {"path": "/metrics"} if app < _APPS * 2 / 3 else None)

    def edit(self, chance: random.Random) -> None:
        app, kind = chance.randrange(1, _APPS), chance.random()
        if kind < 0.5:
            self.ask(app, chance)
        elif kind < 0.75:
            self._served.pop(app, None)
            self._doomed |= {e["metadata"]["uid"] for e in self._services() if _app(e) == app}
            self._deploy(app, None)
        else:
            self._meddle(chance)

    def ask(self, app: int, chance: random.Random) -> None:
        interval = chance.choice(["30s", "30s", "1m"])
        self._deploy(app, {"path": f"/{chance.getrandbits(32):x}", "interval": interval})

    def inspect(self) -> None:
        now = self._serving()
        for app, uid in self._served.items():
            # Two lists are not of one moment, so a miss is looked at again.
            if now.get(app) != uid and self._serving().get(app) != uid:
                self.faults.append(f"app{app} was wanted, and lost its Service or monitor")
        self._served = {a: u for a, u in now.items() if a in self._paths and u not in self._doomed}

    def differences(self) -> Iterator[str]:
        if (served := sorted(self._serving())) != sorted(self._paths):
            yield f"served: {served}, wanted: {sorted(self._paths)}"
        everything = json.dumps([self._services(), self._monitors()])
        yield from (
            f"no target has {e}" for e in self._paths.values() if f'"{e}"' not in everything
        )

    def versions(self) -> list[str]:
        return [e["metadata"]["resourceVersion"] for e in (*self._services(), *self._monitors())]

    def _deploy(self, app: int, endpoint: Object | None) -> None:
        self._paths.pop(app, None)
        request = {}
        if endpoint:
            # With its own relabeling, a workload keeps its own monitor.
            own = {} if app % 2 else {"relabelings": [{"targetLabel": "a", "replacement": "b"}]}
            request = {"scrapeplan/endpoints": json.dumps([{"port": 9102} | endpoint | own])}
            self._paths[app] = endpoint["path"]
        self._box.apply(workloads.application(f"app{app}", self._namespace, request)[:1])

    def _meddle(self, chance: random.Random) -> None:
        """Deletes or edits an object of the watcher's, as someone with kubectl might."""
        services, monitors = self._services(), self._monitors()
        if not (services or monitors):
            return
        victim = chance.choice([*services, *monitors])
        folder = _MONITORS if victim in monitors else _SERVICES
        path = f"{folder.format(self._namespace)}/{victim['metadata']['name']}"
        with suppress(ApiError):
            if chance.random() < 0.3:
                label = {"metadata": {"annotations": {"note": "seen"}}}
                spec = (
                    {"jobLabel": "x"} if victim in monitors else {"publishNotReadyAddresses": False}
                )
                self._api.request(
                    "PATCH", f"{path}?fieldManager=kubectl-edit", label | {"spec": spec}
                )
                return
            self._api.request("DELETE", path)
        self._served = {a: u for a, u in self._served.items() if self._serving().get(a) == u}

    def _serving(self) -> dict[int, str]:
        services, monitors = self._services(), self._monitors()
        return {
            _app(each): each["metadata"]["uid"]
            for each in services
            for monitor in monitors
            if selectors.matches(monitor["spec"]["selector"], each["metadata"]["labels"])
        }

    def _services(self) -> list[Object]:
        return self._api.items(_SERVICES.format(self._namespace))

    def _monitors(self) -> list[Object]:
        return self._api.items(_MONITORS.format(self._namespace))


def _app(service: Object) -> int:
    return int(service["metadata"]["annotations"][ownership.SUBJECT_ANNOTATION].split("/app")[1])
