"""Hosts behind a prober that a ServiceMonitor scrapes, as the blackbox exporter's chart has it."""

from scrapeplan.reports.targets import address
from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, probe, rows, service, service_monitor
from tests.features.diff.comparing import compare, pod
from tests.features.diff.comparing import rules as alerting


def asking(host, **more):
    return {"port": "metrics", "path": "/probe", "params": {"target": [host]}} | more


def relabelled(host):
    rule = {"targetLabel": "__param_target", "replacement": host}
    return {"port": "metrics", "path": "/probe", "relabelings": [rule]}


def by(module, **more):
    return asking("", params={"target": ["a"], "module": [module]}, **more)


def by_rule(module, **more):
    rule = {"targetLabel": "__param_module", "replacement": module}
    return asking("a", relabelings=[rule], **more)


def effects(before, after, old_pods=(), new_pods=()):
    report = compare(
        [deployment(), service(), *old_pods, service_monitor(endpoints=before)],
        [deployment(), service(), *new_pods, service_monitor(endpoints=after)],
    )
    return sorted((e.effect, e.target.probed) for each in report.impacts for e in each.changes)


A, B, C = map(asking, ("a.example", "b.example", "c.example"))


@rows(
    ("before", "after", "expected"),
    removed=([A, B], [B], [("lost", "a.example")]),
    added=([B], [A, B], [("gained", "a.example")]),
    replaced=([A, B], [C, B], [("gained", "c.example"), ("lost", "a.example")]),
    reordered=([A, B], [B, A], []),
    probed_more_often=([A, B], [A | {"interval": "15s"}, B], [("changed", "a.example")]),
    on_another_path=([A], [A | {"path": "/check"}], [("changed", "a.example")]),
    set_by_a_relabeling=([relabelled("a"), relabelled("b")], [relabelled("b")], [("lost", "a")]),
    one_of_two_modules_removed=([by("tcp"), by("http")], [by("http")], [("lost", "a")]),
    and_the_other_changed=(
        [by("tcp"), by("http")],
        [by("http", interval="15s")],
        [("changed", "a"), ("lost", "a")],
    ),
    a_second_module=([by("http")], [by("tcp"), by("http")], [("gained", "a")]),
    another_module=([by("tcp")], [by("http")], [("changed", "a")]),
    a_duplicate_removed=([by("tcp"), by("tcp")], [by("tcp")], [("changed", "a")]),
    relabelled_module_removed=([by_rule("tcp"), by("http")], [by("http")], [("lost", "a")]),
    relabelled_module_changed=([by_rule("tcp")], [by_rule("http")], [("changed", "a")]),
    module_moved_into_a_relabeling=([by("tcp")], [by_rule("tcp")], []),
    host_moved_into_a_relabeling=([asking("a")], [relabelled("a")], []),
)
def test_each_host_is_a_target(before, after, expected):
    assert effects(before, after) == expected


def test_a_new_pod_of_the_prober_changes_nothing():
    assert effects([A, B], [A, B], [pod("web-1", "10.0.0.1")], [pod("web-2", "10.0.0.2")]) == []


def test_a_parameter_that_a_relabeling_sets_is_compared_on_any_target():
    def scraping(value):
        rule = {"targetLabel": "__param_format", "replacement": value}
        return [{"port": "metrics", "relabelings": [rule]}]

    assert effects(scraping("prometheus"), scraping("json")) == [("changed", "")]


def test_a_host_that_passes_to_a_probe_is_not_lost():
    successor = probe(spec={"module": "tcp"}, staticConfig={"static": ["a"]})
    prober = [deployment(), service()]
    report = compare([*prober, service_monitor(endpoints=[by("tcp")])], [*prober, successor])
    assert [each.effect for each in report.impacts] == ["changed"]


def test_a_stand_in_of_the_prober_is_shown_with_what_it_is_asked():
    monitor = service_monitor(endpoints=[by("tcp"), relabelled("b:443")])
    found = predict(inventory(deployment(), service(), monitor)).targets
    assert [address(each) for each in found] == [
        "http://<pod>:9102/probe?module=tcp&target=a",
        "http://<pod>:9102/probe?target=b%3A443",
    ]


def test_only_the_alert_on_the_removed_host_goes_blind():
    instance = {"relabelings": [{"sourceLabels": ["__param_target"], "targetLabel": "instance"}]}
    alerts = alerting(
        OnA='probe_success{job="web", instance="a.example"} == 0',
        OnB='probe_success{job="web", instance="b.example"} == 0',
    )
    before, after = (
        [deployment(), service(), service_monitor(endpoints=[e | instance for e in side]), alerts]
        for side in ([A, B], [B])
    )
    (impact,) = compare(before, after).impacts
    assert [(each.name, each.state) for each in impact.alerts] == [("OnA", "silent")]
