import pytest

from scrapeplan import admission
from scrapeplan.inventory.kubernetes import crd_schemas
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.cluster import dry_runs
from tests.builders import deployment, rows, service
from tests.pipeline.stacks import ASKS, apps, inputs_of, up

DENIED = (403, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no")


class Server:
    """Answers every dry run of a ServiceMonitor whose name starts with `picky` in one way."""

    def __init__(self, answer=(200, ""), picky="app1", may=True, hard=None, used=None):
        self.answer, self.picky, self.allowed, self.tried = answer, picky, may, []
        self.status = {"hard": hard or {}, "used": used or {}}

    def may(self, verb, kind, namespace):
        return self.allowed

    def dry_run(self, ref, body, manager):
        self.tried.append(ref)
        is_picked = ref.kind == "ServiceMonitor" and ref.name.startswith(self.picky)
        return self.answer if is_picked else (200, "")

    def quotas(self, namespace):
        return [{"metadata": {"name": "q"}, "status": self.status}] if self.allowed else None

    def schemas(self, api_version):
        return {}


def planned(server, files, cluster=None, state=None, **settings):
    inputs = inputs_of(files, files if cluster is None else cluster, **settings)
    return admission.Admission(lambda: server).make_plan(inputs, state)


def held(plan):
    return sorted(each.name for each in plan.held_subjects)


@rows(
    "answer, expected",
    a_policy=(DENIED, ["app1"]),
    a_webhook=((400, 'admission webhook "w" denied the request: no'), ["app1"]),
    a_webhook_that_is_down=((500, 'Internal error occurred: failed calling webhook "w"'), ["app1"]),
    an_invalid_object=((422, "is invalid: spec: Required value"), ["app1"]),
    an_unknown_field=((500, "failed to create typed patch object: not declared"), ["app1"]),
    a_right_that_was_just_revoked=((403, 'User "ci" cannot patch resource'), []),
    a_webhook_with_side_effects=((400, 'admission webhook "w" does not support dry run'), []),
    a_busy_server=((429, "Too many requests"), []),
    a_failing_server=((500, "etcdserver: request timed out"), []),
)
def test_only_a_refusal_holds(answer, expected):
    plan = planned(Server(answer), apps(3))
    assert (held(plan), len(plan.objects)) == (expected, 6 - 2 * len(expected))


def test_a_missing_right_means_not_checked():
    server = Server(DENIED, may=False)
    inputs, plan = admission.Admission(lambda: server).ask(inputs_of(apps(3), apps(3)))
    assert (held(plan), server.tried) == ([], [])
    assert inputs.refusals.not_checked == (dry_runs.NO_DRY_RUN, dry_runs.NO_QUOTAS)


def test_a_plan_with_nothing_to_write_asks_nothing():
    cluster, state = up(apps(3))
    plan = admission.Admission(pytest.fail).make_plan(inputs_of(apps(3), cluster), state)
    assert len(plan.objects) == 6


@rows(
    "hard, used, layout, expected",
    room_for_two=({"services": "5"}, {"services": "3"}, "per-subject", ["app2"]),
    over_already=(
        {"count/services": "1"},
        {"count/services": "2"},
        "shared",
        ["app0", "app1", "app2"],
    ),
    with_a_suffix=({"services": "1k"}, {"services": "999"}, "per-subject", ["app1", "app2"]),
    not_yet_counted=({"services": "0"}, {}, "per-subject", []),
    a_shared_monitor_counts_once=(
        {"count/servicemonitors.monitoring.coreos.com": "1"},
        {"count/servicemonitors.monitoring.coreos.com": "0"},
        "shared",
        [],
    ),
)
def test_creates_are_summed_against_a_quota(hard, used, layout, expected):
    assert held(planned(Server(hard=hard, used=used), apps(3), layout=layout)) == expected


def test_a_refused_subject_takes_no_room():
    server = Server(DENIED, hard={"services": "2"}, used={"services": "0"})
    assert held(planned(server, apps(3))) == ["app1"]


def test_a_scrape_stays_while_its_successor_is_refused():
    cluster, state = up([deployment("web", ASKS), service("new", selector={"app": "web"})])
    moved = [deployment("web"), service("new", ASKS, selector={"app": "web"})]
    # With no pods to be seen, the Deployment stands in for them.
    unlisted = ("Endpoints", "EndpointSlice", "Pod")
    plan = planned(Server(DENIED, picky="new"), moved, cluster, state, forbidden=unlisted)
    assert ({each.ref for each in plan.objects}, held(plan)) == (state.objects, ["new", "web"])
    waiting = next(each for each in plan.findings if each.check == "plan/not-in-cluster")
    assert "the API server would refuse that" in waiting.message


def test_a_refused_switch_of_layout_keeps_the_own_monitors():
    cluster, state = up(apps(2))
    plan = planned(Server(DENIED, picky="shared-"), apps(2), cluster, state, layout="shared")
    assert ({each.ref for each in plan.objects}, plan.stop) == (state.objects, None)
    refused = {each.object for each in plan.findings if each.check == "plan/refused"}
    assert refused == {Ref("Deployment", "shop", "app0"), Ref("Deployment", "shop", "app1")}


SCHEMA = {
    "properties": {
        "scheme": {"enum": ["http"]},
        "rules": {"items": {"properties": {"every": {"pattern": "^[0-9]+s$"}}}},
        "params": {"additionalProperties": {"type": "array"}},
        "free": {"x-kubernetes-preserve-unknown-fields": True},
    }
}


@rows(
    "spec, expected",
    allowed=({"scheme": "http", "params": {"a": ["b"]}, "free": {"a": {"b": 1}}}, []),
    undeclared=({"rules": [{"new": 1}]}, [".spec.rules[0].new: field not declared in schema"]),
    enum=({"scheme": "HTTP"}, ['.spec.scheme: unsupported value "HTTP": supported values: http']),
    pattern=({"rules": [{"every": "1m"}]}, [".spec.rules[0].every: should match '^[0-9]+s$'"]),
)
def test_schema_violations(spec, expected):
    assert list(crd_schemas.violations(spec, SCHEMA, ("spec",))) == expected
