"""Whether a review costs what the change touches: among many releases, and in a large repository.

The second part needs a clone of redhat-appstudio/infra-deployments in $INFRA_DEPLOYMENTS.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import rendering
from benchmarks.measuring import Row, in_turns
from sandbox import processes
from sandbox.processes import Command

FEW, MANY = 2, 200
# For each edit: the file, the text that is appended to it, and how many targets that loses.
_EDITS = {
    "the README": ("README.md", "More.\n", 0),
    "one release's image": ("apps/app-0.yaml", "    image: {tag: '2'}\n", 0),
    "one release's port": ("apps/app-0.yaml", "    service: {port: 8080}\n", 0),
    "one release's replicas, to none": ("apps/app-0.yaml", "    replicaCount: 0\n", 1),
}

# The last commit of scrapeplan that rendered every part for each review.
_EARLIER = "8106aa5"
_UPSTREAM = "https://github.com/redhat-appstudio/infra-deployments.git"
_COMMITS = {"a remote base": "67b476197", "an image": "ff1c746ff", "the dashboards": "4dd00724c"}
_DIFF = shlex.join([sys.executable, "-m", "scrapeplan", "diff", "--no-fetch", "-o", "json"])
_EMPTY_CACHE = 'rm -rf "$SCRAPEPLAN_CACHE"'


def among_releases(folder: Path) -> Iterator[Row]:
    env = rendering.environment(folder)
    fleets = [rendering.fleet(folder / str(count), count, env) for count in (MANY, FEW)]
    for what, (file, text, lost) in _EDITS.items():
        for fleet in fleets:
            processes.run(["git", "-C", fleet, "checkout", "."], env)
            (fleet / file).write_text((fleet / file).read_text() + text)
        lines = [f"cd {fleet} && {_EMPTY_CACHE} && {_DIFF} --base main" for fleet in fleets]
        report = json.loads(processes.run(["sh", "-c", lines[0]], env))
        if len(report["targets"]["removed"]) != lost or report["unknown"]:
            raise SystemExit(f"An edit to {what} should lose {lost} targets, not: {report}")
        many, few = in_turns(*(_shell(line) for line in lines), env=env)
        work, peer = f"`diff`, an edit to {what} among {MANY} releases, cold cache", f"among {FEW}"
        yield Row(work, peer, many.seconds, few.seconds, 2)
        yield Row(f"{work}, processor time", peer, many.processor_seconds, few.processor_seconds, 2)


def in_a_large_repository(folder: Path) -> Iterator[Row]:
    if not (clone := os.environ.get("INFRA_DEPLOYMENTS")):
        print(f"Skipped: set INFRA_DEPLOYMENTS to a clone of {_UPSTREAM}.", file=sys.stderr)
        return
    env, repository = rendering.environment(folder), folder / "repository"
    processes.run(["git", "clone", "--shared", "--no-checkout", clone, repository], env)
    processes.run(["git", "-C", repository, "remote", "set-url", "origin", _UPSTREAM], env)
    project = Path(__file__).parents[1]
    processes.run(_shell(f"git -C {project} archive {_EARLIER} components | tar -xC {folder}"), env)
    line = f"{_DIFF} --base HEAD^ || test $? = 1"
    ours = _shell(f"{_EMPTY_CACHE}; {line}")
    earlier = _shell(f"{_EMPTY_CACHE}; PYTHONPATH={folder}/components {line}")
    for what, commit in _COMMITS.items():
        processes.run(["git", "-C", repository, "checkout", "--quiet", commit], env)
        new, old = in_turns(ours, earlier, rounds=1, cwd=repository, env=env)
        work = f"`diff` on infra-deployments, an edit to {what} of one component, cold cache"
        peer = f"scrapeplan at {_EARLIER}"
        yield Row(work, peer, new.seconds, old.seconds, 0.33)
        yield Row(
            f"{work}, processor time", peer, new.processor_seconds, old.processor_seconds, 0.33
        )


def _shell(line: str) -> Command:
    return ["sh", "-c", f"({line}) >/dev/null"]
