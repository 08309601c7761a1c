"""`scrapeplan watch` with the real Pulumi, provider and API server."""

import json
import os
import shutil
import socket
import sys
from datetime import UTC, datetime

import pytest
import yaml
from pulumi.automation import _stack

from benchmarks import soaking, watchers
from sandbox import environment, tools
from sandbox.control_plane import CLUSTER_UID
from scrapeplan.components.runs import PulumiRunner
from scrapeplan.features.watch.locks import OwnRuns
from scrapeplan.features.watch.records import Run
from scrapeplan.plan.records import Plan
from scrapeplan.sources.pulumi import state, urns
from scrapeplan.sources.pulumi.history import ANCESTRY_FILE
from tests.builders import deployment, service
from tests.e2e.scenes import asking

TARGETED = 'runs_total{extent="targeted",result="succeeded"}'
WHOLE = 'runs_total{extent="whole",result="succeeded"}'
OWN_RESOURCE = """
import pulumi

pulumi.ComponentResource("acme:index:Dashboards", "theirs")
pulumi.export("token", pulumi.Output.secret("s3cret"))
"""


def apps(ns, names, port=9102):
    return [deployment(name, asking(port) if port else None, namespace=ns) for name in names]


def served(project):
    return "".join(sorted(key.split()[1][0] for key in project.live(kinds="servicemonitors")))


def history(project):
    return sorted(
        (project.state_folder.parents[1] / "history" / project.name).rglob("*history.json")
    )


def once(project, tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path / ".git/own")}
    return project.scrapeplan("watch", "-s", "dev", "--once", env=env)


def test_a_watcher_writes_what_changed_and_never_fights_ci(box, ns, project):
    guard = {"maxCount": 1, "maxPercent": 0}
    project.configure(sources=[{"cluster": True}], deletionGuard=guard, attach="label")
    box.apply(apps(ns, "abc"))
    first = watchers.commit(project.folder)
    project.up()
    uids, runs = project.uids(), history(project)

    with watchers.running(project.folder, project.env) as watcher:
        watcher.settle()
        assert (watcher.get("/healthz").status, history(project)) == (200, runs)

        # A burst, with an object that was deleted by hand, while CI has the lock.
        locks = environment.backend(box.folder) / f".pulumi/locks/organization/{project.name}/dev"
        locks.mkdir(parents=True, exist_ok=True)
        holder = {"pid": os.getpid(), "username": "ci", "hostname": socket.gethostname()}
        lock = locks / "ci.json"
        lock.write_text(json.dumps(holder | {"timestamp": datetime.now(UTC).isoformat()}))
        gone = next(key for key in uids if key.startswith("ServiceMonitor a"))
        box.kubectl("delete", "-n", ns, *gone.split())
        box.apply([*apps(ns, "d"), *apps(ns, "b", None), service("e", asking(), namespace=ns)])
        watcher.wait_until(lambda: watcher.metrics()['blocked{reason="lock"}'])
        assert (lock.exists(), served(project)) == (True, "bc")
        lock.unlink()
        watcher.settle()
        assert (served(project), project.actual()) == ("acde", project.wanted())
        assert {k: v for k, v in project.uids().items() if " c-" in k}.items() < uids.items()
        assert (watcher.metrics()[TARGETED], watcher.metrics()[WHOLE]) == (1, 0)
        lines = [line.split("-metrics")[0] for line in watcher.log.splitlines() if ns + "/" in line]
        assert sorted(line.replace(f"/{ns}/", " ") for line in lines if "locks" not in line) == [
            *("created service d", "created servicemonitor a", "created servicemonitor d"),
            *("created servicemonitor e", "deleted service b", "deleted servicemonitor b"),
            "labelled service e",
        ]

        # One more loss is within the guard, but not after the last, which a restart remembers.
        assert watcher.terminate() == 0
        box.apply(apps(ns, "c", None))
        watcher.start()
        watcher.wait_until(lambda: "1 of the stack's 5 monitors, on top of 1 other" in watcher.log)
        watcher.settle()
        found = watcher.metrics()
        assert (found["guard_stops_total"], found["subjects_held"]) == (0, 1)
        assert (served(project), watcher.terminate()) == ("acde", 0)

    # CI applies a newer commit, and a watcher with the older files leaves that alone.
    newer = watchers.commit(project.folder)
    assert [each.split()[0] for each in project.up().changes] == ["delete", "delete"]
    project.run("git", "checkout", "-q", first)
    box.apply(apps(ns, "f"))
    runs, stopped = history(project), once(project, project.folder)
    assert (stopped.code, newer[:12] in stopped.stderr, history(project)) == (1, True, runs)
    assert served(project) == "ade"


def test_no_run_deletes_what_it_leaves_out(ns, project, monkeypatch, tmp_path):
    with (project.folder / "__main__.py").open("a") as program:
        program.write(OWN_RESOURCE)
    project.write(*apps(ns, "abc"))
    commit = watchers.commit(project.folder)
    project.create()
    assert once(project, tmp_path).code == 0
    uids = project.uids()
    for name, value in (project.env | {"XDG_STATE_HOME": str(tmp_path / ".git/own")}).items():
        monkeypatch.setenv(name, value)
    checkpoint = state.checkpoint("dev", project.folder)
    runs = PulumiRunner("dev", project.folder, OwnRuns(project.folder, "dev"))
    monitor = urns.planned(min(checkpoint.state.objects), False)

    def run_empty_plan(targets):
        owner = checkpoint.state.owner
        runs.up_only(Run(commit, "", False), checkpoint, targets, lambda: Plan(owner))

    wildcard = monitor._replace(name=f"{ns}/*")
    for targets in ([], [urns.parse(checkpoint.component)], [monitor, wildcard]):
        with pytest.raises(ValueError, match="needs a stack that has run, and some of its objects"):
            run_empty_plan(targets)
    with monkeypatch.context() as broken:
        broken.setattr(_stack, "_parse_extra_args", lambda **_: [])
        with pytest.raises(ValueError, match="Without --target"):
            run_empty_plan([monitor])
    assert project.uids() == uids

    run_empty_plan([monitor])
    del uids[f"{monitor.ref.kind} {monitor.ref.name}"]
    export = project.pulumi("stack", "export", "--show-secrets").stdout
    assert (project.uids(), "Dashboards::theirs" in export, "s3cret" in export) == (
        uids,
        True,
        True,
    )
    assert "s3cret" not in project.pulumi("stack", "export").stdout
    assert state.read("dev", project.folder).objects == checkpoint.state.objects - {monitor.ref}


def test_a_short_soak(box, tmp_path):
    outcome = soaking.soak(box, tmp_path, "short-soak", seed=2, edits=10, kills=2)
    assert outcome.faults == [], outcome.log
    assert "Removing the lock that a killed run of this watcher left." in outcome.log


def test_the_deployments_command_works_under_its_service_account(
    box, ns, project, tmp_path_factory
):
    written = tmp_path_factory.mktemp("init")
    assert project.scrapeplan("init", str(written), "-s", "dev", "--watch").code == 0
    box.kubectl("apply", "-f", written / "rbac.yaml", "-f", written / "watcher/rbac.yaml")
    manifests = written / "watcher/stacks/dev.yaml"
    box.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", manifests)
    assert project.run(tools.actionlint(), *(written / ".github/workflows").iterdir()).output == ""
    pod = next(yaml.safe_load_all(manifests.read_text()))["spec"]["template"]["spec"]
    # The last --listen counts, and the tests keep to loopback.
    flags = [*pod["containers"][0]["args"][3:], "--listen", "0"]
    account = box.kubeconfig_for(f"system:serviceaccount:scrapeplan:{pod['serviceAccountName']}")

    # As in the image: no repository, and the pack beside the project.
    (project.folder / ANCESTRY_FILE).write_text("a" * 40)
    shutil.copytree(written / "policies", project.folder / "policies")
    pack = project.folder / "policies/PulumiPolicy.yaml"
    pack.write_text(pack.read_text().replace("../.venv", sys.prefix))
    calls = written / "calls"
    (project.folder / "more.sh").write_text(f"echo >> {calls}; cat sources/app.yaml")
    project.write(deployment("quiet", namespace=ns))
    sources = [{"cluster": True}, {"command": "sh more.sh"}]
    project.configure(sources=sources, clusterUid="another")
    project.create()
    box.apply(apps(ns, "a"))
    with watchers.running(project.folder, project.env | {"KUBECONFIG": str(account)}, *flags) as w:
        w.wait_until(lambda: "pinned to the cluster another" in w.log)
        assert served(project) == ""
        project.configure(sources=sources, clusterUid=CLUSTER_UID)
        w.wait_until(lambda: w.metrics()[WHOLE])
        w.settle()
        before = calls.read_text()
        box.apply([*apps(ns, "b"), *apps(ns, "a", None)])
        w.wait_until(lambda: w.metrics()[TARGETED])
        w.settle()
        assert (served(project), w.terminate(), "forbidden" in w.log) == ("b", 0, False)
        assert calls.read_text() == before
