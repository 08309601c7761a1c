"""Switching layouts and changing group, under the real Pulumi, operator and Prometheus."""

import json
import time

import pytest
import urllib3

import sandbox
from sandbox.monitoring.prometheus import QUIET_SECONDS
from tests.builders import deployment

INTERVAL = 2
# A stale marker follows a lost target within three intervals.
LONG_ENOUGH = 3 * INTERVAL
NAMES = ("a", "b", "c")
NO_LOSS = {"maxCount": 0, "maxPercent": 0}


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


def workload(name, ns, **fields):
    """The request is on the Deployment itself, so a change to it replaces no pod."""
    body = deployment(name, namespace=ns)
    endpoints = [{"port": 9102, "path": f"/{name}"} | fields]
    body["metadata"]["annotations"] = {"scrapeplan/endpoints": json.dumps(endpoints)}
    return body


def query(box, path, **fields):
    answer = urllib3.request("GET", f"{box.prometheus.url}/api/v1/{path}", fields=fields).json()
    return answer["data"]["result"]


def pools(targets):
    """Each target's job, with the number of its pool, and with `*` if that is a shared one."""
    targets = sorted(targets, key=lambda each: each["labels"]["job"])
    numbers = list(dict.fromkeys(each["scrapePool"] for each in targets))
    return " ".join(
        f"{each['labels']['job']}{numbers.index(pool)}" + "*" * ("/shared-" in pool)
        for each in targets
        for pool in [each["scrapePool"]]
        if each["health"] == "up"
    )


def test_no_move_leaves_a_gap(box, ns, project):
    def up(layout, wanted, **of_b):
        """Prometheus goes on with its old monitors for a while, and then gets the new ones."""
        defaults = {"interval": f"{INTERVAL}s", "scrapeTimeout": f"{INTERVAL}s"}
        settings = {"layout": layout, "endpointDefaults": defaults, "deletionGuard": NO_LOSS}
        project.configure(sources=[{"cluster": True}], hideFromIstio=True, **settings)
        box.apply([workload("b", ns, **of_b)])
        with box.prometheus.reloads_held():
            changes = project.up().changes
            # Discovery takes up to this long to pass a changed Service on.
            time.sleep(QUIET_SECONDS + LONG_ENOUGH if started else 0)
            now = time.time()
            latest = query(box, "query", query=f'timestamp(up{{namespace="{ns}"}})', time=now)
        fresh = [each for each in latest if float(each["value"][1]) > now - LONG_ENOUGH]
        assert len(fresh) == (len(NAMES) if started else 0), (layout, wanted, latest)
        box.prometheus.wait_until(lambda targets: pools(targets) == wanted)
        return sorted(" ".join(each.split()[:2]) for each in changes)

    box.apply([workload(name, ns) for name in NAMES])
    box.settle()
    started = None
    up("per-subject", "a0 b1 c2")
    time.sleep(INTERVAL)
    started, services = time.time(), {k: v for k, v in project.uids().items() if "Service " in k}

    to_shared = up("shared", "a0* b0* c0*")
    to_a_group = up("shared", "a0* b1* c0*", honorTimestamps=False)
    state = json.loads(project.pulumi("stack", "export").stdout)["deployment"]["resources"]
    to_own = up("per-subject", "a0 b1 c2")
    time.sleep(LONG_ENOUGH)
    ended = time.time()

    create, delete, update = (f"{each} ServiceMonitor" for each in ("create", "delete", "update"))
    assert to_shared == [create, *[delete] * 3, *["update Service"] * 3]
    assert to_a_group == [create, "update Service", update]
    assert sum(bool(each.get("dependencies")) for each in state) == 1
    assert to_own == [*[create] * 3, *[delete] * 2, *["update Service"] * 3]
    assert services.items() <= project.uids().items()
    assert project.scrapeplan("diff", "-s", "dev", "--cluster", "--exit-code").code == 0
    # The same three series have a value at every moment: none went stale, and none was relabelled.
    span = {"start": int(started) + 1, "end": int(ended), "step": 0.25}
    series = query(box, "query_range", query=f'up{{namespace="{ns}"}}', **span)
    moments = 4 * (span["end"] - span["start"]) + 1
    found = sorted((each["metric"]["job"], len(each["values"])) for each in series)
    assert found == [(name, moments) for name in NAMES]
