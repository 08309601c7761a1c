"""The components under Pulumi's mocks."""

import asyncio

import pulumi
import pytest

import scrapeplan
from tests.builders import deployment, plan, rows, service

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}


class Recorder(pulumi.runtime.Mocks):
    def __init__(self):
        self.inputs = {}

    def new_resource(self, args):
        self.inputs[args.typ, args.name] = args.inputs
        return args.name, args.inputs

    def call(self, args):
        return {}


def run(program, preview=False):
    """The inputs of each resource that the program registers, by type and name."""
    recorder, loop = Recorder(), asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        pulumi.runtime.set_mocks(recorder, project="p", stack="dev", preview=preview)
        pulumi.runtime.test(program)()
    finally:
        asyncio.set_event_loop(None)
    return recorder.inputs


def test_urns_are_frozen():
    """Pulumi answers a changed URN by deleting the object. Never edit these."""
    unlabelled = deployment(
        "odd", ASKS, selector={"matchExpressions": [{"key": "a", "operator": "Exists"}]}
    )
    planned = plan(deployment("web", ASKS), unlabelled, service("db", ASKS), attach="label")
    urns = []

    def program():
        def record(args):
            parent = args.opts.parent
            urns.append(f"{parent._type + '$' if parent else ''}{args.type_}::{args.name}")

        pulumi.runtime.register_stack_transformation(record)
        scrapeplan.StackMonitors("any name", planned)

    inputs = run(program)
    child, operator = "scrapeplan:index:StackMonitors$kubernetes", "monitoring.coreos.com/v1"
    assert sorted(urns) == [
        "pulumi:providers:kubernetes::scrapeplan",
        f"{child}:core/v1:Service::shop/web-metrics-752b78",
        f"{child}:core/v1:ServicePatch::shop/db",
        f"{child}:{operator}:PodMonitor::shop/odd-metrics-7d89e8",
        f"{child}:{operator}:ServiceMonitor::shop/db-metrics-9f4db7",
        f"{child}:{operator}:ServiceMonitor::shop/web-metrics-752b78",
        "scrapeplan:index:StackMonitors::any name",
    ]
    provider = inputs["pulumi:providers:kubernetes", "scrapeplan"]
    assert {key: value for key, value in provider.items() if key != "kubeClientSettings"} == {
        "clusterIdentifier": "scrapeplan",
        "deleteUnreachable": "false",
        "enableServerSideApply": "true",
        "kubeconfig": "",
        "skipUpdateUnreachable": "false",
        "upsertExistingObjects": "true",
    }


def test_a_workload_monitor_builds_what_a_stack_builds_under_a_name_of_its_own():
    def program():
        endpoints = [{"port": pulumi.Output.from_input(9102.0)}]
        workload = pulumi.Output.from_input(deployment())
        scrapeplan.WorkloadMonitor("mine", workload=workload, endpoints=endpoints)

    inputs = run(program)
    headless, monitor = plan(deployment("web", ASKS)).objects
    built = inputs["kubernetes:monitoring.coreos.com/v1:ServiceMonitor", "mine"]
    assert built["spec"]["endpoints"] == monitor.spec["endpoints"]
    assert inputs["kubernetes:core/v1:Service", "mine"]["spec"] == headless.spec
    assert built["metadata"]["name"] == "web-metrics-02e305" != monitor.ref.name
    assert built["metadata"]["labels"] == {"scrapeplan/owner": "p.dev.mine"}


@rows(
    ("arguments", "expected"),
    unknown_field=(
        {"endpoints": [{"port": 1, "pth": "/"}]},
        r'endpoints\[0\].pth: unknown field. Did you mean "path"',
    ),
    unknown_port=({"endpoints": [{"port": "web"}]}, 'no port is named "web"'),
    rejected=(
        {"endpoints": [{"port": 1, "interval": "1s", "scrapeTimeout": "2s"}]},
        "would reject",
    ),
    not_a_workload=({"workload": service()}, "workload must be a named"),
)
def test_a_workload_monitor_refuses_bad_arguments(arguments, expected):
    arguments = {"workload": deployment(), "endpoints": [{"port": 1}]} | arguments
    with pytest.raises(pulumi.RunError, match=f'WorkloadMonitor "mine": .*{expected}'):
        run(lambda: scrapeplan.WorkloadMonitor("mine", **arguments).name)


@rows(
    ("metadata", "job", "warnings"),
    named=({}, None, 0),
    auto_named=({"annotations": {"pulumi.com/autonamed": "true"}}, None, 1),
    generated=({"generateName": "web-"}, None, 1),
    with_a_job=({"annotations": {"pulumi.com/autonamed": "true"}}, "web", 0),
)
def test_a_job_that_would_change_with_the_workloads_name(monkeypatch, metadata, job, warnings):
    said, workload = [], deployment("web-194f588f")
    workload["metadata"] |= metadata
    monkeypatch.setattr(pulumi.log, "warn", lambda message, _: said.append(message))
    arguments = {"workload": workload, "endpoints": [{"port": 1}], "job": job}
    run(lambda: scrapeplan.WorkloadMonitor("web", **arguments).name)
    assert said == warnings * [
        'WorkloadMonitor "web": the targets get the generated name "web-194f588f" as their job, '
        'which changes when the workload is replaced. Pass job="web".'
    ]
