"""Hosts behind a prober that a ServiceMonitor scrapes, as the blackbox exporter's chart has it."""

from tests.builders import deployment, rows, service, service_monitor
from tests.features.diff.comparing import compare, pod


def asking(host, **more):
    return {"port": "metrics", "path": "/probe", "params": {"target": [host]}} | more


def relabelled(host):
    rule = {"targetLabel": "__param_target", "replacement": host}
    return {"port": "metrics", "path": "/probe", "relabelings": [rule]}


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
)
def test_each_host_is_a_target(before, after, expected):
    assert effects(before, after) == expected


def test_a_new_pod_of_the_prober_changes_nothing():
    assert effects([A, B], [A, B], [pod("web-1", "10.0.0.1")], [pod("web-2", "10.0.0.2")]) == []
