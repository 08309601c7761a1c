"""From an annotation to `up == 1`, and the checks' word against the real programs'."""

import json

import pytest
import urllib3

import sandbox
from sandbox.processes import eventually
from scrapeplan.checks.scrape.rbac import Rbac
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.cluster import listing
from scrapeplan.sources.cluster.api import Api
from tests.builders import deployment, prometheus, service, service_monitor
from tests.checks import grants
from tests.checks.worlds import ASKS


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


def verified(project, *arguments):
    run = project.scrapeplan("verify", "-n", project.ns, "-o", "json", *arguments)
    assert run.stdout, run.stderr
    return run.code, json.loads(run.stdout)


def statuses(project, *arguments):
    code, report = verified(project, "--prometheus", project.box.prometheus.url, *arguments)
    counts = report["servers"][0]["counts"]
    return code, {status: n for status, n in counts.items() if n}


def wait_for(box, ns, *healths):
    def holds(targets):
        own = (each["health"] for each in targets if each["labels"].get("namespace") == ns)
        return sorted(own) == sorted(healths)

    box.prometheus.wait_until(holds)


def test_an_annotation_becomes_a_target_that_is_up_and_verify_notices_what_goes_wrong(
    box, ns, project
):
    web = deployment(annotations=ASKS, namespace=ns, replicas=2)
    box.apply([web])
    box.settle()
    project.configure(sources=[{"cluster": True}])
    project.up()
    wait_for(box, ns, "up", "up")

    def stored():
        query = {"query": f'up{{namespace="{ns}", job="web"}}'}
        answer = urllib3.request("GET", f"{box.prometheus.url}/api/v1/query", fields=query).json()
        return [each["value"][1] for each in answer["data"]["result"]]

    # A target is reported healthy just before its samples are stored.
    assert eventually(lambda: stored() == ["1", "1"])
    assert statuses(project, "-s", "dev") == (0, {"up": 2})
    project.write(web)
    assert statuses(project, "-f", "sources") == (0, {"up": 2})
    checked = project.scrapeplan("check", "--cluster")
    assert (checked.code, checked.output.splitlines()[1:]) == (0, ["No findings."])

    failing = service_monitor("db", ns, endpoints=[{"port": "metrics", "path": "/down"}])
    box.apply([deployment("db", namespace=ns), service("db", namespace=ns), failing])
    box.apply([deployment("new", ASKS, namespace=ns)])
    box.kubectl("annotate", "-n", ns, "deployment/web", "scrapeplan/ignore=true")
    box.settle()
    wait_for(box, ns, "up", "up", "down")
    code, report = verified(project, "--prometheus", box.prometheus.url, "-s", "dev")
    assert code == 1
    assert [(each["status"], each["detail"]) for each in report["servers"][0]["targets"]] == [
        (
            "missing",
            "Prometheus has no target in this pool; is the monitor applied, and loaded yet?",
        ),
        ("extra", "no monitor gives this pool"),
        ("extra", "no monitor gives this pool"),
        ("down", "server returned HTTP status 500 Internal Server Error"),
    ]


def test_each_url_is_held_against_its_own_server_and_shard(box, ns, project):
    server = prometheus("split", ns, shards=2, serviceMonitorNamespaceSelector=None)
    server["spec"]["scrapeInterval"] = "5s"
    app = [deployment(namespace=ns, replicas=8), service(namespace=ns), service_monitor("web", ns)]
    box.apply([*app, server])
    box.settle()
    with box.prometheus_for(ns, "split") as first, box.prometheus_for(ns, "split", 1) as second:
        first.wait_until(lambda targets: len(targets) + len(second.targets()) == 8)
        code, report = verified(
            project, "--cluster", "--prometheus", first.url, "--prometheus", second.url
        )
    found = {each["url"]: (each["prometheus"]["name"], each["shard"]) for each in report["servers"]}
    assert (code, found) == (0, {first.url: ("split", 0), second.url: ("split", 1)})
    assert sum(len(each["targets"]) for each in report["servers"]) == 8
    assert report["notVerified"] == ["prometheus/monitoring/sandbox"]


def test_the_rbac_check_agrees_with_the_api_server(box, ns, project, monkeypatch):
    cases = grants.cases(ns)
    box.apply([each for _, objects, _ in cases.values() for each in objects])
    monkeypatch.setenv("KUBECONFIG", str(box.kubeconfig))
    access = Rbac(listing.read(Api(), namespaces=None, required=()))
    resources = ("endpoints", "pods", "services")

    def can(home, namespace, resource):
        scope = ["-n", namespace] if namespace else ["--all-namespaces"]
        asking = ("kubectl", "auth", "can-i", f"--as=system:serviceaccount:{home}:prom", *scope)
        return project.run(*asking, "list", resource).stdout == "yes\n"

    def ours(home, namespace, resource):
        return access.grants(Ref("ServiceAccount", home, "prom"), namespace).allow(resource)

    def answers(judge):
        return {
            name: tuple(all(judge(home, where, r) for r in resources) for where in (ns, None))
            for name, (home, _, _) in cases.items()
        }

    assert answers(ours) == answers(can) == {name: case[2] for name, case in cases.items()}
