from scrapeplan.rules.alertmanager import merging
from scrapeplan.rules.alertmanager.routing import AlertLabels, Router
from tests.alertmanagers import alertmanager, file, secret
from tests.builders import inventory, rows

WATCHDOG = AlertLabels({"alertname": "Watchdog", "severity": "page"})


def to(receiver, *matchers, **fields):
    return {"receiver": receiver, "matchers": list(matchers)} | fields


def route(text, labels, others="", version="v0.28.1"):
    read = inventory(alertmanager(version=version), secret(text))
    configuration = merging.configuration_of(read.of_kind("Alertmanager")[0], read)
    return Router(configuration, [WATCHDOG]).route(AlertLabels(labels, others))


ON = {"continue": True}
ALL_SYNTAXES = {"match": {"a": "1"}, "match_re": {"b": "x.*"}} | to("pager", "c!~.+")


@rows(
    "routes, labels, receivers, notifies",
    no_match=([to("pager", "a=1")], {}, "null", "no"),
    first_match_wins=([to("pager", "a=1"), to("chat")], {"a": "1"}, "pager", "yes"),
    continues=([to("pager", **ON), to("chat")], {}, "pager chat", "yes"),
    continues_to_nothing=([to("pager", **ON)], {}, "pager", "yes"),
    inherits=(
        [to("pager", routes=[to(None, "a=1", **ON), to("chat")])],
        {"a": "1"},
        "pager chat",
        "yes",
    ),
    child_replaces_parent=([to("pager", routes=[to("null")])], {}, "null", "no"),
    all_syntaxes=([ALL_SYNTAXES], {"a": "1", "b": "xy"}, "pager", "yes"),
    regex_is_anchored=([ALL_SYNTAXES], {"a": "1", "b": "yx"}, "null", "no"),
    unknown_label=([to("pager", "a=1")], {"a": None}, "pager? null?", "may"),
    unknown_label_of_no_matter=([to("pager", "a=1", "b=1")], {"a": None}, "null", "no"),
    any_value=([to("pager", "a=~.*")], {"a": None}, "pager", "yes"),
    someone_either_way=([to("chat", "a=1"), to("pager")], {"a": None}, "chat? pager?", "yes"),
    after_continue=([to("null", "a=1", **ON), to("pager")], {"a": None}, "null? pager", "yes"),
    contradiction=(
        [to("null", "a=1", routes=[to("pager", "a=2")])],
        {"a": None},
        "null? null?",
        "no",
    ),
    muted=([to("pager", mute_time_intervals=["night"])], {}, "pager?", "may"),
    child_of_muted=(
        [to("pager", active_time_intervals=["night"], routes=[{}])],
        {},
        "pager",
        "yes",
    ),
)
def test_receivers(routes, labels, receivers, notifies):
    routing = route(file(*routes, time_intervals=[{"name": "night"}]), labels)
    names = (found.receiver.name + "?" * (found.answer == "may") for found in routing.deliveries)

    assert (" ".join(names), routing.notifies) == (receivers, notifies)


def test_regexes_that_are_too_large_to_be_tried_at_once():
    routes = [to("chat", f'a=~"{i}[a-z]{{1000}}"') for i in range(100)]

    assert route(file(*routes), {"a": "99" + "z" * 1000}).notifies == "yes"


def test_any_other_label_may_be_unknown():
    assert route(file(to("pager", "a=1")), {}, others=None).notifies == "may"


@rows(
    "target, labels, version, inhibited, notifies",
    both_lack_the_equal_label=("severity=ticket", {"severity": "ticket"}, "0.28", "yes", "no"),
    equal_label_differs=(
        "severity=ticket",
        {"severity": "ticket", "job": "a"},
        "0.28",
        None,
        "yes",
    ),
    equal_label_unknown=(
        "severity=ticket",
        {"severity": "ticket", "job": None},
        "0.28",
        "may",
        "may",
    ),
    no_target=("severity=ticket", {"severity": "info"}, "0.28", None, "yes"),
    both_match_both_sides=("severity=page", {"severity": "page"}, "0.28", None, "yes"),
    one_matches_both_sides=("alertname!=Watchdog", {"severity": "page"}, "0.28", "yes", "no"),
    which_is_a_race_later=("alertname!=Watchdog", {"severity": "page"}, "0.31", "may", "may"),
)
def test_inhibition_by_an_alert_that_always_fires(target, labels, version, inhibited, notifies):
    rule = {"source_match": {"severity": "page"}, "target_matchers": [target], "equal": ["job"]}
    routing = route(file(to("pager"), inhibit_rules=[rule]), labels, version=f"v{version}.1")

    assert (routing.inhibition and routing.inhibition.answer, routing.notifies) == (
        inhibited,
        notifies,
    )


def test_each_route_on_the_way_has_its_line():
    read = inventory(
        """
        apiVersion: v1
        kind: Secret
        metadata: {name: alertmanager-main, namespace: monitoring}
        stringData:
          alertmanager.yaml: |
            receivers: [{name: pager}]
            route:
              receiver: pager
              routes:
                - match: {a: b}
                - routes:
                    - match: {a: ""}
        """,
        alertmanager(),
    )
    configuration = merging.configuration_of(read.of_kind("Alertmanager")[0], read)
    (delivery,) = Router(configuration).route(AlertLabels({})).deliveries

    assert [str(taken.place.locate()) for taken in delivery.routes] == [
        "app.yaml:7",
        "app.yaml:11",
        "app.yaml:12",
    ]
