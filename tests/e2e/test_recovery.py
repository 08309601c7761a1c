"""After a kill or lost state, `up` restores what is wanted and `prune` removes what is not."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest

from tests.builders import deployment, rows, service
from tests.e2e import scenes
from tests.e2e.proxy import Fault

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
WEB = "web-metrics-752b78"
OLD = "old-metrics-24a4f3"
DB = "db-metrics-9f4db7"
LOCKED = "the stack is currently locked by 1 lock(s)"
NO_CHECKPOINTS = {"PULUMI_SKIP_CHECKPOINTS": "true"}


@pytest.fixture(scope="module")
def scene(box, tmp_path_factory):
    with scenes.deployed(box, tmp_path_factory.mktemp("recovery"), "recovery") as deployed:
        yield deployed


def test_lost_state(box, ns, project):
    outside = f"{ns}-outside"
    box.kubectl("create", "namespace", outside)
    box.apply([service("db", namespace=ns)])
    project.configure(attach="label", namespaces=[ns, outside])
    project.write(
        *(deployment(name, ASKS, namespace=ns) for name in ("web", "old")),
        service("db", ASKS, namespace=ns),
        deployment("web", ASKS, namespace=outside),
    )
    project.up()
    uids = project.uids()
    project.lose_state()
    project.configure(attach="label")
    project.write(deployment("web", {"scrapeplan/endpoints": "[{port: 9200}]"}, namespace=ns))

    project.up()

    assert project.uids() == uids
    assert [port["port"] for port in project.live()[f"Service {WEB}"]["spec"]["ports"]] == [9200]
    listed = project.scrapeplan("prune", "-s", "dev")
    assert listed.stdout.splitlines() == [
        f"would delete service/{ns}/{OLD}",
        f"would delete servicemonitor/{ns}/{DB}",
        f"would delete servicemonitor/{ns}/{OLD}",
        f"would unlabel service/{ns}/db",
    ]
    assert project.uids() == uids

    # The Deployment `old` is in neither the files nor the cluster, so only `db` counts.
    project.configure(deletionGuard={"maxCount": 0})
    guarded = project.scrapeplan("prune", "-s", "dev", "--yes")
    assert (guarded.code, project.uids()) == (1, uids)
    assert "this run would lose 1 of 2 monitors" in guarded.stderr

    project.configure()
    assert project.scrapeplan("prune", "-s", "dev", "--yes").code == 0
    assert sorted(project.live()) == [f"Service {WEB}", f"ServiceMonitor {WEB}"]
    assert len(project.live(outside)) == 2
    db = project.live(selector="app=db")["Service db"]["metadata"]
    assert (db["labels"], db.get("annotations")) == ({"app": "db"}, None)


def moments():
    """Twenty different ones. Each operation has some with checkpoints and some without."""
    chance, table = random.Random(1), {}
    while (count := len(table)) < 20:
        operation = list(scenes.WRITES)[count % 3]
        env = NO_CHECKPOINTS if count % 2 else {}
        nth, is_late, is_reverted = (chance.randrange(n) for n in (scenes.WRITES[operation], 2, 2))
        name = f"{'after' if is_late else 'before'}_{operation}_{nth + 1}"
        name += "_no_checkpoints" * bool(env) + "_then_reverted" * is_reverted
        table[name] = (operation, nth, bool(is_late), env, is_reverted)
    return table


def kill_at(scene, operation, nth, is_late, env):
    """The run cannot end first: the proxy holds that write, or its answer, until it is dead."""
    fault = Fault(
        lambda request: scene.operation(request) == operation,
        lambda _: scene.project.kill(),
        status=503,
        skip=nth,
        is_late=is_late,
    )
    with scene.proxy.injecting(fault):
        assert scene.project.try_up(env=env).code == -signal.SIGKILL


def unlock(project):
    assert project.pulumi("cancel", "--yes").code == 0


@rows(("operation", "nth", "is_late", "env", "is_reverted"), **moments())
def test_a_kill(scene, operation, nth, is_late, env, is_reverted):
    before = scene.edition
    scene.advance()
    kill_at(scene, operation, nth, is_late, env)
    if is_reverted:
        scene.write(before)

    unlock(scene.project)

    # Only what a run has created can be unknown to the state, and only a revert makes it unwanted.
    assert scene.recover(env) <= is_reverted


@rows(("env", "is_pending"), checkpoints=({}, True), no_checkpoints=(NO_CHECKPOINTS, False))
def test_a_killed_first_run_whose_objects_are_then_not_wanted(box, ns, tmp_path, env, is_pending):
    with scenes.staged(box, tmp_path, ns) as scene:
        project = scene.project
        scene.advance()
        kill_at(scene, "create", 3, True, env)
        state = json.loads(project.pulumi("stack", "export").stdout)["deployment"]
        assert ("pending_operations" in state) == is_pending
        refused = project.stopped()
        assert (LOCKED in refused, "`pulumi cancel`" in refused) == (True, True)
        scene.advance()

        unlock(project)

        assert scene.recover(env)
        again = project.up()
        assert (again.changes, "prune" in again.said, "pending" in again.said) == ([], False, False)


def is_killed_while_writing(scene):
    """Freezes the run when a new state is seen half written, and kills it if it still is."""
    project, folder = scene.project, scene.project.state_folder
    older = set(folder.iterdir())

    def is_writing():
        return any(".bak" not in each.name for each in set(folder.iterdir()) - older)

    scene.advance()
    first_write = Fault(scene.operation)
    with ThreadPoolExecutor() as pool, scene.proxy.injecting(first_write):
        run = pool.submit(project.try_up)
        while not run.done():
            if not first_write.hits:
                wait([run], timeout=0.01)  # Spinning would starve the run and the proxy.
            elif is_writing():
                # The run may end, or be killed already, at any of these lines.
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(project.process.pid, signal.SIGSTOP)
                    os.waitid(os.P_PID, project.process.pid, os.WSTOPPED)
                    if is_writing():
                        project.kill()
                    else:
                        os.kill(project.process.pid, signal.SIGCONT)
    return run.result().code == -signal.SIGKILL and is_writing()


def test_a_kill_while_the_state_is_written(scene):
    # A write is so short that all of one run's may be missed.
    assert any(is_killed_while_writing(scene) for _ in range(20))

    unlock(scene.project)

    assert not scene.recover()


def test_a_kill_that_leaves_the_attributes_of_a_state_file_empty(ns, project):
    """A folder backend rewrites this file in place. The moment is too short to aim a kill at."""
    project.write(deployment("web", ASKS, namespace=ns))
    project.up()
    attributes = project.state_folder / "dev.json.attrs"
    attributes.write_text("")
    assert "failed to load checkpoint: EOF" in project.stopped()

    attributes.unlink()

    assert project.up().changes == []


def test_a_kill_while_the_owner_changes(box, ns, tmp_path):
    with scenes.deployed(box, tmp_path, ns) as scene:
        scene.advance()
        scene.configure(owner=f"{ns}-renamed")
        kill_at(scene, "update", 2, False, {})

        unlock(scene.project)

        assert not scene.recover()


def test_a_second_run_is_refused_while_the_first_goes_on(scene):
    scene.advance()
    refusals = []
    second = Fault(scene.operation, lambda _: refusals.append(scene.project.stopped()))

    with scene.proxy.injecting(second):
        scene.project.up()

    assert [LOCKED in each for each in refusals] == [True]
    scene.require_converged()
