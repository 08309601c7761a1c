from dataclasses import replace

import pytest

from scrapeplan.pipeline.analysis import analyse_inventory
from tests.builders import prometheus, rows, service_monitor
from tests.checks import grants
from tests.checks.broken import APP
from tests.checks.worlds import analysed, binding, inputs, pod_monitor, role

SERVER = prometheus(serviceAccountName="prom")
AT_HOME = (role(namespace="monitoring"), binding(namespace="monitoring"))
NODE_METRICS = {"apiGroups": [""], "resources": ["nodes/metrics"], "verbs": ["get"]}
ALL = "endpoints, pods, services in shop"
SOME = ["the input holds only some of the rights of the service account monitoring/prom"]
CASES = grants.cases("shop")


def verdict(analysis):
    denied = [each.message for each in analysis.findings if each.check == "scrape/rbac"]
    return denied + [each.reason for each in analysis.not_checked if each.name == "RBAC"]


@pytest.mark.parametrize("name", CASES)
def test_grants(name):
    home, objects, reach = CASES[name]
    server = prometheus(namespace=home, serviceAccountName="prom")
    monitors = [service_monitor(), service_monitor(namespaceSelector={"any": True})]
    allowed = (not verdict(analysed(*APP, m, server, *objects, live=True)) for m in monitors)
    assert tuple(allowed) == reach


def denied(what):
    return [
        f"prometheus/monitoring/main may not list and watch {what}, so it discovers nothing there"
    ]


@rows(
    "objects, expected",
    pod_role=((pod_monitor(), role(), binding()), []),
    slices=(
        (service_monitor(serviceDiscoveryRole="EndpointSlice"), role(), binding()),
        denied("endpointslices in shop"),
    ),
    nodes=(
        (service_monitor(attachMetadata={"node": True}), *AT_HOME, role(), binding()),
        denied("nodes across the cluster"),
    ),
    roles_for_other_namespaces=((service_monitor(), *AT_HOME), denied(ALL)),
    one_teams_binding=((service_monitor(), role(namespace="ops"), binding(namespace="ops")), SOME),
    a_binding_for_something_else=(
        (service_monitor(), role(namespace=None, rules=[NODE_METRICS]), binding(namespace=None)),
        SOME,
    ),
    other_programs_roles=(
        (service_monitor(), role(), binding(subjects=[{"kind": "User", "name": "x"}])),
        ["the input binds no role to the service account monitoring/prom"],
    ),
    role_not_in_the_input=(
        (service_monitor(), binding("view", kind="ClusterRole")),
        ["the input does not hold all the rules of clusterrole/view"],
    ),
    namespace_not_in_the_input=(
        (service_monitor(namespaceSelector={"matchNames": ["ops"]}), role(), binding()),
        ["the input does not hold the namespace ops"],
    ),
)
def test_from_files(objects, expected):
    assert verdict(analysed(*APP, SERVER, *objects)) == expected


@rows(
    "left",
    binding_deleted=[role()],
    role_deleted=[binding()],
    rules_emptied=[role(rules=[]), binding()],
    bound_to_another=[role(), binding(subjects=[{"kind": "User", "name": "x"}])],
)
def test_a_right_that_the_base_gave_is_certainly_gone(left):
    before = inputs(*APP, SERVER, service_monitor(), role(), binding())
    after = replace(inputs(*APP, SERVER, service_monitor(), *left).sources, base=before.sources)
    assert verdict(analyse_inventory(after, before.settings)) == denied(ALL)


def test_forbidden_kinds_are_not_checked():
    read = inputs(*APP, SERVER, service_monitor(), live=True)
    inventory = replace(read.sources, forbidden=frozenset({"Role"}))
    assert verdict(analyse_inventory(inventory, read.settings)) == [
        "the cluster did not let us read Roles"
    ]
