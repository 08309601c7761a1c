"""The pack, run by the real `--policy-pack`."""

import json
import re
import shutil
import sys

import pytest

from tests.builders import ROOT, deployment

PACK = ("--policy-pack", "policies")

FOREIGN = """
import json
import pulumi
import pulumi_kubernetes as k8s

VERSION = "monitoring.coreos.com/v1"
FAST = {"selector": {}, "sampleLimit": 10, "endpoints": [{"port": "web", "interval": "20s"}]}

def metadata(name, **more):
    return {"name": name, "namespace": NS, **more}

def monitor(name, spec):
    k8s.apiextensions.CustomResource(
        name, api_version=VERSION, kind="ServiceMonitor", metadata=metadata(name), spec=spec
    )

class PodMonitor(pulumi.CustomResource):  # As crd2pulumi writes them.
    def __init__(self, name, **fields):
        fields |= {"apiVersion": VERSION, "kind": "PodMonitor"}
        options = pulumi.ResourceOptions(version="4.34.2")
        super().__init__(f"kubernetes:{VERSION}:PodMonitor", name, fields, options)

monitor("fine", FAST | {"endpoints": [{"port": "web", "interval": "1m"}]})
monitor("custom", FAST)
PodMonitor("typed", metadata=metadata("typed"), spec={"selector": {}})
manifest = {"apiVersion": VERSION, "kind": "ServiceMonitor", "metadata": metadata("yaml")}
k8s.yaml.ConfigGroup("group", yaml=[json.dumps(manifest | {"spec": FAST})])

later = k8s.core.v1.ConfigMap("later", metadata=metadata("later")).id
endpoints = [{"port": "a", "interval": later.apply(lambda _: "1m")}, *FAST["endpoints"]]
monitor("unknown", FAST | {"endpoints": endpoints, "sampleLimit": later.apply(lambda _: 10)})
"""


@pytest.fixture
def policed(project):
    pack = shutil.copytree(ROOT / "policies", project.folder / "policies") / "PulumiPolicy.yaml"
    pack.write_text(pack.read_text().replace("../.venv", sys.prefix))
    return project


def violations(run):
    """Each as `level policy name`, with no hash in the name."""
    return sorted(
        f"{each['enforcementLevel']} {each['policyName']} {re.sub('-metrics-.*', '', name)}"
        for event in run.events
        if (each := event.get("policyEvent"))
        for name in [re.split("::|/", each["resourceUrn"])[-1]]
    )


def preview(project, *args):
    log = project.folder / "events.json"
    logged = ("--event-log", str(log), *PACK, *args)
    run = project.pulumi("preview", *logged, env={"PULUMI_DEBUG_COMMANDS": "true"})
    run.stderr, run.stdout = run.output, log.read_text()
    return run


def scraped(name, ns, interval):
    annotations = {"scrapeplan/endpoints": f"[{{port: 9102, interval: {interval}}}]"}
    return deployment(name, annotations, namespace=ns)


def test_one_teams_violation_is_held_and_blocks_nobody(policed, box, ns):
    # The sandbox's newer CLI has an older language host, which hides the stack from a pack.
    policed.env = box.env_with(pulumi="oldest")
    policed.write(scraped("old", ns, "5s"))
    assert violations(policed.up(*PACK)) == []
    before = policed.versions()

    mandatory = {"policies": {"enforcement": "mandatory"}, "endpointDefaults": {"sampleLimit": 9}}
    policed.configure(**mandatory)
    policed.write(scraped("old", ns, "5s"), scraped("new", ns, "1s"), scraped("good", ns, "30s"))
    run = policed.up(*PACK)
    assert [change.partition("-metrics")[0] for change in run.changes] == [
        "create Service good",
        "create ServiceMonitor good",
    ]
    assert violations(run) == ["advisory held old"] * 2
    assert f"error: deployment/{ns}/new: the interval 1s is below the minimum of 10s" in run.said
    assert before.items() < policed.versions().items()

    uids = policed.uids()
    policed.configure(**mandatory, release=[ns])
    assert violations(policed.up(*PACK)) == ["advisory held old"] * 2
    assert "AsFound" not in json.dumps(policed.live())

    # Leaving the tool with its objects.
    assert policed.pulumi("destroy", "--yes", "--skip-preview").code == 0
    assert policed.uids() == uids


def test_the_stack_file_makes_a_rule_mandatory_for_any_resource(policed, box, ns):
    policed.env = box.env_with(pulumi="oldest")
    (policed.folder / "__main__.py").write_text(f"NS = {ns!r}\n{FOREIGN}")
    rules = {"sample-limit": "disabled"}
    policed.configure(policies={"enforcement": "mandatory", "minInterval": "30s", "rules": rules})
    run = policed.try_up(*PACK)
    assert run.code != 0
    # Pulumi stops at the first of them, and which that is varies.
    assert {each.rpartition(" ")[0] for each in violations(run)} == {"mandatory min-interval"}
    assert policed.live(selector="!none").keys() <= {"ServiceMonitor fine", "PodMonitor typed"}


def test_any_programs_monitors_are_judged_as_the_packs_config_says(policed, ns):
    (policed.folder / "__main__.py").write_text(f"NS = {ns!r}\n{FOREIGN}")
    policed.configure(sources=None, namespaces=None)
    config = {"min-interval": {"enforcementLevel": "mandatory", "minInterval": "30s"}}
    (policed.folder / "config.json").write_text(json.dumps(config))
    run = preview(policed, "--policy-pack-config", "config.json")
    assert violations(run) == [
        # The advice on "unknown" is that one of its values cannot be judged until `up`.
        "advisory min-interval unknown",
        "advisory sample-limit typed",
        "advisory sample-limit unknown",
        "mandatory min-interval custom",
        "mandatory min-interval unknown",
        "mandatory min-interval yaml",
    ], run.stderr
    assert run.code != 0
