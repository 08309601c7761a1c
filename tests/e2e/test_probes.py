"""Generated Probes with the real Pulumi, API server, operator and Prometheus."""

import json

import pytest
import yaml

import sandbox
from benchmarks import watchers
from sandbox.processes import eventually
from tests.builders import ROOT, ingress, probe, service
from tests.probes import ASKS_FOR_PROBE, PROBER

RBAC = ROOT / "components/scrapeplan/features/init/templates/rbac.yaml.in"
SCRAPE = {"prometheus.io/scrape": "true"}
KINDS = "probes,servicemonitors"


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


def grant(box, is_older):
    """Applies the roles that `init` writes. Older ones only list Probes, and lack Ingresses."""
    objects = list(yaml.safe_load_all(RBAC.read_text()))
    for role in (each for each in objects if is_older and "rules" in each):
        for rule in role["rules"]:
            rule["resources"] = [e for e in rule["resources"] if e not in ("probes", "ingresses")]
        listing = {
            "apiGroups": ["monitoring.coreos.com"],
            "resources": ["probes"],
            "verbs": ["list"],
        }
        role["rules"] = [*(each for each in role["rules"] if each["resources"]), listing]
    box.apply(objects)
    user = "system:serviceaccount:scrapeplan:apply"

    def is_settled():
        review = {
            "user": user,
            "resourceAttributes": {"verb": "patch", "group": "monitoring.coreos.com"},
        }
        allowed = []
        for resource in ("servicemonitors", "probes"):
            review["resourceAttributes"]["resource"] = resource
            body = {
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SubjectAccessReview",
                "spec": review,
            }
            answer = box.kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(body))
            allowed.append(json.loads(answer)["status"]["allowed"])
        return allowed == [True, not is_older]

    assert eventually(is_settled)
    return box.env | {"KUBECONFIG": str(box.kubeconfig_for(user))}


def test_the_life_of_a_generated_probe(box, ns, project, tmp_path):
    def live():
        return sorted(key.partition("-")[0] for key in project.live(kinds=KINDS))

    def verified(count):
        box.prometheus.wait_until(
            lambda found: (
                [e["health"] for e in found if f"probe/{ns}/" in e["scrapePool"]] == ["up"] * count
            )
        )
        url = box.prometheus.url
        run = project.scrapeplan("verify", "-s", "dev", "-n", ns, "-o", "json", "--prometheus", url)
        counts = json.loads(run.stdout)["servers"][0]["counts"]
        return {status: n for status, n in counts.items() if n}

    def annotate(name, value):
        box.kubectl(
            "annotate", "-n", ns, "--overwrite", "service", name, f"prometheus.io/probe={value}"
        )

    box.apply(
        [
            service("a", ASKS_FOR_PROBE | SCRAPE, namespace=ns),
            service("b", ASKS_FOR_PROBE, namespace=ns),
            service("c", SCRAPE, namespace=ns),
            ingress("shop", "shop.example", namespace=ns),
            probe("sites", ns, ingress={}),
        ]
    )
    settings = {"sources": [{"cluster": True}], "deletionGuard": {"maxCount": 1, "maxPercent": 0}}
    project.configure(prober=PROBER, **settings)
    watchers.commit(project.folder)

    project.env = grant(box, is_older=True)
    said = project.up().said
    assert live() == ["ServiceMonitor c"]
    assert said.count("the credentials may not create probes") == 2
    assert verified(1) == {"not-predicted": 1, "missing": 2}

    project.env = grant(box, is_older=False)
    project.up()
    assert live() == ["Probe a", "Probe b", "ServiceMonitor a", "ServiceMonitor c"]
    assert verified(3) == {"up": 3}
    assert project.scrapeplan("diff", "-s", "dev", "--cluster", "--exit-code").code == 0
    assert f"target=b.{ns}.svc" in project.scrapeplan("explain", f"svc/{ns}/b", "-s", "dev").stdout

    project.configure(**settings)
    assert "would lose 2 of 4 monitors" in project.stopped()

    project.configure(prober=PROBER, **settings)
    first, _ = sorted(project.live(kinds="probes"))
    edit = '{"spec": {"module": "other", "interval": "1h"}}'
    box.kubectl("patch", "-n", ns, *first.split(), "--type=merge", "-p", edit)
    annotate("b", "false")
    own = {"XDG_STATE_HOME": str(tmp_path / ".git/own")}
    watched = project.scrapeplan("watch", "-s", "dev", "--once", env=own)
    assert watched.code == 0, watched.output
    (left,) = project.live(kinds="probes").values()
    assert (left["spec"]["module"], "interval" in left["spec"]) == ("http_2xx", False)

    annotate("a", "false")
    project.lose_state()
    project.create()
    pruned = project.scrapeplan("prune", "-s", "dev", "--yes")
    assert pruned.code == 0, pruned.output
    assert live() == ["ServiceMonitor a", "ServiceMonitor c"]
    assert box.kubectl("get", "probes", "-n", ns, "-o", "name").split() == [
        "probe.monitoring.coreos.com/sites"
    ]
