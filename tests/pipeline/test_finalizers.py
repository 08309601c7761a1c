"""A finalizer on one of our objects does not stall the run."""

from scrapeplan.pipeline import planning
from tests.builders import deployment, rows
from tests.pipeline.stacks import ASKS, inputs_of, up


@rows(
    "kind, annotations, held, deleted",
    on_the_monitor=("ServiceMonitor", None, ["ServiceMonitor"], ["Service"]),
    on_the_service=("Service", None, ["Service"], ["ServiceMonitor"]),
    on_the_workload=("Deployment", None, [], ["Service", "ServiceMonitor"]),
    still_wanted=("ServiceMonitor", ASKS, [], []),
)
def test_an_object_with_a_finalizer_is_not_deleted(kind, annotations, held, deleted):
    cluster, state = up([deployment("web", ASKS)])
    for body in cluster:
        if body["kind"] == kind:
            body["metadata"]["finalizers"] = ["example.com/keep"]
    plan = planning.make_plan(inputs_of([deployment("web", annotations)], cluster), state)
    assert [ref.kind for ref in plan.refs("hold")] == held
    assert sorted(ref.kind for ref in plan.refs("delete")) == deleted
    assert [(finding.check, finding.object.kind) for finding in plan.findings] == [
        ("plan/held", name) for name in held
    ]
