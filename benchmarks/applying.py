"""`pulumi up` and `diff` on a live cluster."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import sandbox
from benchmarks import appliers, workloads
from benchmarks.measuring import ROUNDS, Row, in_turns, medians
from sandbox import Sandbox, processes
from sandbox.api import Object

_Applier = Callable[[Sandbox, Path], appliers.Apply]
_STEPS = ("first run", "no change", "one change")


def beside_a_bare_program(folder: Path) -> Iterator[Row]:
    with _cluster_of(500) as box:
        runs = [
            [_life(box, folder, 500, each) for each in (appliers.ours, appliers.bare_program)]
            for _ in range(ROUNDS)
        ]
    ours, bare = (medians(each) for each in zip(*runs, strict=True))
    for step, *seconds in zip(_STEPS, ours, bare, strict=True):
        yield Row(f"`up`, 500 workloads, {step}", "a bare program", seconds[0], seconds[1], 1.15)


def beside_other_tools(folder: Path) -> Iterator[Row]:
    with _cluster_of(100) as box:
        tofu = _life(box, folder, 100, appliers.opentofu)
        kubectl = _life(box, folder, 100, appliers.kubectl)
        unoptimised = medians(_life(box, folder, 100, appliers.ours) for _ in range(ROUNDS))
        box.env = box.env_with(pulumi="oldest")
        released = medians(_life(box, folder, 100, appliers.ours) for _ in range(ROUNDS))
    for cli, ours, peer, theirs, goal in (
        ("CLI 3.125", released, "OpenTofu", tofu, 0.2),
        ("CLI 3.277", unoptimised, "OpenTofu", tofu, 0.2),
        ("CLI 3.125", released, "`kubectl apply --server-side`", kubectl, None),
    ):
        for i, step in enumerate(_STEPS):
            yield Row(f"`up`, 100 workloads, {step}, {cli}", peer, ours[i], theirs[i], goal)


def at_a_thousand(folder: Path) -> Iterator[Row]:
    with _cluster_of(100) as box:
        small = appliers.ours(box, _new(folder))()
    with _cluster_of(1000) as box:
        project = _new(folder)
        large = appliers.ours(box, project)()
        yield Row("`up`, 1,000 workloads, first run", "100 workloads", large, small, 12)
        box.settle(timeout=900)
        rendered = processes.run(["scrapeplan", "render", "-s", "dev"], box.env, cwd=project)
        (project / "rendered.yaml").write_text(rendered)
        ours, theirs = in_turns(
            ["scrapeplan", "diff", "-s", "dev", "--cluster", "--exit-code"],
            ["kubectl", "diff", "--server-side", "-f", "rendered.yaml"],
            cwd=project,
            env=box.env,
        )
    peer = "`kubectl diff --server-side`"
    yield Row("`diff --cluster`, 1,000 workloads", peer, ours.seconds, theirs.seconds, 0.33)


@contextmanager
def _cluster_of(count: int) -> Iterator[Sandbox]:
    with sandbox.start() as box:
        box.apply(map(_with_two_pods, workloads.applications(count)))
        box.settle(timeout=900)
        yield box


def _with_two_pods(body: Object) -> Object:
    return body | {"spec": body["spec"] | {"replicas": 2}} if body["kind"] == "Deployment" else body


def _life(box: Sandbox, parent: Path, count: int, applier: _Applier) -> list[float]:
    """The seconds of each step. It leaves the cluster as it found it."""
    folder, seconds = _new(parent), []
    apply = applier(box, folder)
    for step in _STEPS:
        path = "/moved" if step == "one change" else "/metrics"
        request = {"scrapeplan/endpoints": f"[{{port: 9102, path: {path}}}]"}
        box.apply(map(_with_two_pods, workloads.application("app0", "team-0", request)))
        box.settle(timeout=900)
        (folder / appliers.OBJECTS).write_text(appliers.rendered(box))
        seconds.append(apply())
        paths = box.kubectl(
            "get", *appliers.OUR_OBJECTS, "-o=jsonpath={range .items[*]}{..path};{end}"
        )
        if (paths.count(";"), paths.count(path)) != (2 * count, 1):
            raise SystemExit(f"{applier.__name__} did not apply the objects in the {step}")
    box.kubectl("delete", *appliers.OUR_OBJECTS, "--wait=false")
    return seconds


def _new(parent: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=parent))
