from scrapeplan.pipeline import analysis
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests.builders import deployment, inventory, live_cluster, monitor_spec, plan, service


def analysed(sources, live):
    settings = Settings(sources=[{"path": "app.yaml"}], owner="us")
    inputs = Inputs(settings, inventory(*sources), live_cluster(*live))
    return analysis.analyse(inputs, plan(*sources, cluster=live, owner="us"))


def test_a_renamed_port_is_one_error():
    spec = monitor_spec(endpoints=[{"port": "metrics"}])
    live = [each.body for each in plan(deployment(), spec, owner="us").objects]
    found = analysed([deployment(ports={"renamed": 9102}), spec], live).findings
    assert [each.check for each in found] == ["intent/unknown-port", "plan/held"]


def test_another_stacks_label_patch_stays():
    asks = service("web", {"scrapeplan/endpoints": "[{port: 9102}]"})
    (theirs,) = plan(asks, owner="them", attach="label").objects
    manager = {"pulumi.com/patchFieldManager": "scrapeplan-labels"}
    patched = service("web", manager, labels=theirs.spec["selector"]["matchLabels"])
    result = analysed([deployment()], [patched, theirs.body])
    assert [each.monitor for each in result.prediction.targets] == [theirs.ref]
