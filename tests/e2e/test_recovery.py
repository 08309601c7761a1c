"""After a kill or lost state, `up` restores what is wanted and `prune` removes what is not."""

import os
import signal
import subprocess

from tests.builders import deployment, service

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
WEB = "web-metrics-752b78"
OLD = "old-metrics-24a4f3"
DB = "db-metrics-9f4db7"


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

    project.configure(deletionGuard={"maxCount": 1})
    guarded = project.scrapeplan("prune", "-s", "dev", "--yes")
    assert (guarded.code, project.uids()) == (1, uids)
    assert "this run would lose 2 of 3 monitors" in guarded.stderr

    project.configure()
    assert project.scrapeplan("prune", "-s", "dev", "--yes").code == 0
    assert sorted(project.live()) == [f"Service {WEB}", f"ServiceMonitor {WEB}"]
    assert len(project.live(outside)) == 2
    db = project.live(selector="app=db")["Service db"]["metadata"]
    assert (db["labels"], db.get("annotations")) == ({"app": "db"}, None)


def test_a_kill_in_the_middle_of_the_first_run(ns, project):
    project.write(*(deployment(f"app{i}", ASKS, namespace=ns) for i in range(15)))
    project.create()
    command = ["pulumi", "up", "--yes", "--skip-preview", "--json", "--parallel=2", "-s", "dev"]
    with subprocess.Popen(
        command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, start_new_session=True
    ) as run:
        done = (
            line for line in run.stdout if b"resOutputsEvent" in line and b'"kubernetes:' in line
        )
        for _ in range(4):
            next(done)
        os.killpg(run.pid, signal.SIGKILL)
    assert 0 < len(project.live()) < 30
    assert "locked" in project.try_up().output

    assert project.pulumi("cancel", "--yes").code == 0
    project.up()

    assert len(project.live()) == 30
    assert project.scrapeplan("prune", "-s", "dev").stderr == "There is nothing to prune.\n"
