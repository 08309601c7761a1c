"""`pulumi up` keeps the monitor of a workload that has left git, if Flux leaves it running."""

from dataclasses import replace
from pathlib import Path

from scrapeplan.pipeline import planning
from scrapeplan.sources import reading
from tests.builders import as_yaml, deployment, live_cluster, monitor_spec, rows, service
from tests.pipeline import stacks
from tests.sources.rendering.changes import write
from tests.sources.rendering.flux.test_rendering import TOP, kustomization

APPLIED = {
    "kustomize.toolkit.fluxcd.io/name": "apps",
    "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
}
PROTECTED = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
SPEC = monitor_spec()


def web(labels=APPLIED, annotations=stacks.ASKS):
    workload = deployment("web", annotations)
    workload["metadata"]["labels"] = labels
    return workload


@rows(
    ("deployer", "running", "specs", "action"),
    no_pruning=(kustomization("  prune: false"), web(), [], "hold"),
    suspended=(kustomization("  prune: true\n  suspend: true"), web(), [], "hold"),
    protected=(kustomization("  prune: true"), web(APPLIED | PROTECTED), [], "hold"),
    its_deployer_is_gone=(kustomization("  prune: true", name="other"), web(), [], "hold"),
    a_spec_asks=(kustomization("  prune: false"), web(annotations=None), [SPEC], "hold"),
    pruning=(kustomization("  prune: true"), web(), [], "delete"),
    not_applied_by_flux=(kustomization("  prune: false"), web({}), [], "delete"),
    nothing_asks=(kustomization("  prune: false"), web(annotations=None), [], "delete"),
    deleted_by_hand=(kustomization("  prune: false"), None, [], "delete"),
)
def test_a_workload_leaves_git(repo, deployer, running, specs, action):
    cluster, state = stacks.up([web()])
    generated = [body for body in cluster if body["kind"] != "Deployment"]
    write({TOP: deployer, "apps/rest.yaml": as_yaml(service("rest"), *specs)})
    settings = stacks.inputs_of([], [], sources=[{"gitops": "clusters/prod"}]).settings
    inputs = reading.read(reading.ReadOptions(settings, Path.cwd()))
    live = live_cluster(*generated, *filter(None, [running]))
    plan = planning.make_plan(replace(inputs, cluster=live), state)
    assert [change.action for change in plan.changes] == [action, action]
