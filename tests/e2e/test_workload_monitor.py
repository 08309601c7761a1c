"""WorkloadMonitor in someone's own program, beside a typed, auto-named Deployment."""

import json

PROGRAM = """
import os

import pulumi
import pulumi_kubernetes as k8s

import scrapeplan

labels = {"app_name": "web"}
# A UID is unknown until its object exists, like the tag of an image that is yet to be built.
here = {"namespace": os.environ["NS"]}
build = k8s.core.v1.ConfigMap("build", metadata=here, data={"n": os.environ["BUILD"]})
container = {
    "name": "web",
    "image": build.metadata.uid.apply(lambda uid: f"example.com/web:{uid}"),
    "env": [{"name": "TOKEN", "value": pulumi.Output.secret("hunter2")}],
    "ports": [{"name": "metrics", "container_port": 9102}],
}
asks = pulumi.Output.secret("[{port: 9200, params: {token: hunter2}}]")
web = k8s.apps.v1.Deployment(
    "web",
    metadata=here | {"annotations": {"pulumi.com/skipAwait": "true", "scrapeplan/endpoints": asks}},
    spec={
        "selector": {"match_labels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    },
)
monitor = scrapeplan.WorkloadMonitor(
    "web",
    workload=web,
    endpoints=[{"port": "metrics", "interval": pulumi.Output.from_input("15s")}],
    job=os.environ["JOB"] or None,
    limits={"sampleLimit": 1000},
    monitor_labels={"release": pulumi.Output.from_input("kps")},
)
pulumi.export("name", monitor.name)
pulumi.export("annotated", scrapeplan.WorkloadMonitor("annotated", workload=web, job="admin").name)
"""


def test_it_previews_with_unknown_values_and_then_selects_the_pods(box, ns, project):
    (project.folder / "__main__.py").write_text(PROGRAM)
    project.env = project.env | {"NS": ns, "BUILD": "1", "JOB": "web"}

    def previewed(**env):
        run = project.pulumi("preview", "--json", env=env)
        assert run.code == 0, run.output
        steps = (
            each for each in json.loads(run.stdout)["steps"] if "WorkloadMonitor$" in each["urn"]
        )
        return {each["op"] for each in steps} - {"refresh", "same"}

    assert previewed() == {"create"}
    project.up()
    box.settle()

    outputs = json.loads(project.pulumi("stack", "output", "--json").stdout)
    name = outputs["name"]
    live = project.live(kinds="services,servicemonitors,endpoints")
    monitor = live[f"ServiceMonitor {name}"]
    assert monitor["metadata"]["labels"] == {
        "release": "kps",
        "scrapeplan/owner": f"{project.name}.dev.web",
    }
    assert (monitor["spec"]["sampleLimit"], monitor["spec"]["endpoints"][0]["interval"]) == (
        1000,
        "15s",
    )
    assert live[f"Service {name}"]["spec"]["selector"] == {"app_name": "web"}
    (subset,) = live[f"Endpoints {name}"]["subsets"]
    assert (len(subset["addresses"]), subset["ports"][0]["port"]) == (1, 9102)
    (annotated,) = live[f"ServiceMonitor {outputs['annotated']}"]["spec"]["endpoints"]
    assert (annotated["port"], annotated["params"]) == ("metrics9200", {"token": ["hunter2"]})
    assert "hunter2" not in project.pulumi("stack", "export").stdout
    assert project.up().changes == []
    advice = 'changes when the workload is replaced. Pass job="web"'
    assert advice in project.pulumi("preview", env={"JOB": ""}).output
    # The SDK calls a whole spec unknown if its image is, but the monitor does not depend on that.
    assert previewed(BUILD="2") == set()
