"""A request past a bound is held, a monitor is not predicted, and the others go on."""

import json

from scrapeplan.targets.engine import predict
from tests.builders import (
    as_yaml,
    deployment,
    inventory,
    monitor_spec,
    rows,
    scrapeplan,
    service,
    service_monitor,
)


def rule(*sources, **fields):
    return {"sourceLabels": list(sources), "targetLabel": "a"} | fields


def doubling(step, field="relabelings"):
    return [{"port": "metrics", field: [rule("pod"), *[step] * 28]}]


def asking(endpoints):
    text = endpoints if isinstance(endpoints, str) else json.dumps(endpoints)
    return [deployment(annotations={"scrapeplan/endpoints": text})]


ALIASES = "[{port: 1, relabelings: &all [&one {targetLabel: a}" + ", *one" * 399 + "]}"
ALIASES += ", {port: 1, relabelings: *all}" * 299 + "]"
PORTS = [{"port": n} for n in range(1, 1001)]
LONG = "its relabelings can make a label of over 64 KB"
MANY_PORTS = "it has 1,000 ports, and scrapeplan takes at most 128"
HELD = "intent/too-large", "the request is too large: "
UNPREDICTED = "monitor/too-large", "its targets are not predicted: "
TWICE = rule("a", replacement="$1$1")


@rows(
    "objects, outcome, reason",
    replacement=(asking(doubling(TWICE)), HELD, LONG),
    sources=(asking(doubling(rule("a", "a"))), HELD, LONG),
    nested_groups=(asking(doubling(rule("a", regex="((.*))", replacement="$1$2"))), HELD, LONG),
    whole_match=(asking(doubling(rule("a", replacement="$0$1"))), HELD, LONG),
    computed_name=(asking(doubling(rule("a", "a", targetLabel="a$2"))), HELD, LONG),
    metrics=(asking(doubling(TWICE, "metricRelabelings")), HELD, LONG),
    aliases=(
        asking(ALIASES),
        HELD,
        "it has 120,000 relabelings, and scrapeplan takes at most 20,000",
    ),
    ports=(asking(PORTS), HELD, MANY_PORTS),
    ports_in_a_spec=([deployment(), monitor_spec(endpoints=PORTS)], HELD, MANY_PORTS),
    hand_written=(
        [deployment(), service(), service_monitor(endpoints=doubling(TWICE))],
        UNPREDICTED,
        LONG,
    ),
)
def test_past_a_bound_only_that_subject_stops(objects, outcome, reason, tmp_path, capsys):
    other = deployment("other", {"scrapeplan/endpoints": "[{port: 9102}]"})
    (path := tmp_path / "app.yaml").write_text(as_yaml(*objects, other))

    report = json.loads(scrapeplan(capsys, "check", "-f", path, "-o", "json")[1])
    listed = json.loads(scrapeplan(capsys, "targets", "-f", path, "-o", "json")[1])

    found = [(e["check"], e["message"]) for e in report["findings"] if e["check"] != "plan/held"]
    assert found == [(outcome[0], outcome[1] + reason)]
    assert [each["object"]["name"] for each in listed["targets"]] == ["other"]


@rows(
    "step",
    parts_of_one_value=rule("a", regex="(.*)-(.*)-(.*)", replacement="$3.$2.$1"),
    appending=rule("a", "pod", separator="/"),
)
def test_rules_that_do_not_multiply_a_label_are_within_bounds(step):
    monitor = service_monitor(endpoints=doubling(step))
    assert len(predict(inventory(deployment(), service(), monitor)).targets) == 1
