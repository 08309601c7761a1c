"""Probes in the prediction and in `diff`. The conformance suite runs the same cases."""

from dataclasses import replace

import pytest

from scrapeplan.checks import examiner
from scrapeplan.targets.engine import predict
from tests.builders import as_yaml, ingress, inventory, live_cluster, probe, rows, scrapeplan
from tests.features.diff.comparing import compare
from tests.probes import INGRESSES, INSTANCES, OF_INGRESSES, PROBES, TARGETS, labelled


@pytest.mark.parametrize("name", PROBES)
def test_the_targets_of_a_probe(name):
    (outcome,) = predict(inventory(PROBES[name])).outcomes
    found = [(each.url, each.labels) for each in outcome.targets]
    assert (None if outcome.rejection else found) == TARGETS[name]


def sites(*hosts, **spec):
    return [probe(spec=spec, staticConfig={"static": list(hosts)})]


@rows(
    "after, expected",
    reordered=(sites("b", "a"), []),
    removed=(sites("a"), [("lost", "b")]),
    replaced=(sites("a", "c"), [("lost", "b"), ("gained", "c")]),
    other_prober=(sites("a", "b", prober={"url": "new:1"}), [("changed", "a"), ("changed", "b")]),
    rejected=(sites("a", "b", prober={"url": "http://new"}), [("lost", "a"), ("lost", "b")]),
)
def test_each_host_is_a_target_of_its_own(after, expected):
    impacts = compare(sites("a", "b"), after).impacts
    found = [(each.effect, each.target.probed) for impact in impacts for each in impact.changes]
    assert sorted(found, key=lambda each: each[1]) == expected


@pytest.mark.parametrize("name", OF_INGRESSES)
def test_the_targets_of_a_probe_of_ingresses(name):
    (outcome,) = predict(inventory(OF_INGRESSES[name], *INGRESSES)).outcomes
    assert (outcome.status, outcome.gaps) == ("predicted", ())
    assert sorted(each.labels["instance"] for each in outcome.targets) == INSTANCES[name]


OF_WEB = probe(ingress=labelled(app="web"))
WEB = ingress("web", "a", ("b", "/x", "/y"))
UNRELATED = ingress("other", "c")
EVERYWHERE = probe(ingress=labelled(app="web") | {"namespaceSelector": {"any": True}})
ALL_LOST = [("lost", "http://a/"), ("lost", "http://b/x"), ("lost", "http://b/y")]


@rows(
    "before, after, expected, cause",
    host_removed=(
        [OF_WEB, WEB],
        [OF_WEB, ingress("web", ("b", "/x", "/y"))],
        [("lost", "http://a/")],
        "spec.rules[0] of ingress/shop/web",
    ),
    path_removed=(
        [OF_WEB, WEB],
        [OF_WEB, ingress("web", "a", ("b", "/x"))],
        [("lost", "http://b/y")],
        "spec.rules[1].http.paths[1] of ingress/shop/web",
    ),
    relabelled=(
        [OF_WEB, WEB],
        [OF_WEB, ingress("web", "a", ("b", "/x", "/y"), labels={"app": "www"})],
        ALL_LOST,
        'the label app of ingress/shop/web changed from "web" to "www"',
    ),
    last_one_deleted=([OF_WEB, WEB], [OF_WEB], ALL_LOST, "ingress/shop/web was deleted"),
    last_anywhere_deleted=(
        [EVERYWHERE, WEB],
        [EVERYWHERE],
        ALL_LOST,
        "ingress/shop/web was deleted",
    ),
    probe_deleted=([OF_WEB, WEB], [WEB], ALL_LOST, "probe/shop/web was deleted"),
    host_passes_to_another=(
        [OF_WEB, WEB],
        [OF_WEB, ingress("web", ("b", "/x", "/y")), ingress("new", "a", labels={"app": "web"})],
        [("changed", "http://a/")],
        "spec.rules[0] of ingress/shop/web",
    ),
    unrelated_added=([OF_WEB], [OF_WEB, UNRELATED], [], ""),
    unrelated_added_anywhere=([EVERYWHERE], [EVERYWHERE, UNRELATED], [], ""),
    unrelated_deleted=([OF_WEB, UNRELATED], [OF_WEB], [], ""),
    unprobed_and_defined_twice=([WEB, ingress()], [ingress("web", "z"), ingress()], [], ""),
)
def test_each_path_of_an_ingress_is_a_target_of_its_own(before, after, expected, cause):
    report = compare(before, after)
    found = [(e.effect, e.target.probed) for impact in report.impacts for e in impact.changes]
    assert (found, report.unknown) == (expected, ())
    assert all(each.causes[0].text.startswith(cause) for each in report.impacts)
    assert expected or not report.new_findings


@rows(
    "known, gap",
    forbidden=(
        replace(live_cluster(OF_WEB), forbidden=frozenset({"Ingress"})),
        "the cluster did not let us read Ingresses",
    ),
    not_in_the_files=(
        inventory(OF_WEB),
        "the input does not hold the Ingresses of the namespace shop",
    ),
    unknown_variable=(
        inventory(OF_WEB, ingress("web", "a.scrapeplan-unknown")),
        "a value in ingress/shop/web is unknown",
    ),
    defined_twice=(
        inventory(OF_WEB, WEB, ingress()),
        "ingress/shop/web is defined twice, differently",
    ),
)
def test_ingresses_that_are_not_known_are_a_gap_and_no_fault(known, gap):
    prediction = predict(known)
    assert prediction.outcomes[0].gaps == (gap,)
    assert examiner.examine(prediction).findings == []


@rows(
    "others, why",
    other_label=(
        [UNRELATED],
        "the selector wants app=web; the closest, ingress/shop/other, has app=other",
    ),
    no_rules=([ingress()], "ingress/shop/web has no rules"),
    none=([], "there is none in shop"),
)
def test_a_probe_that_finds_no_ingress_is_a_warning(others, why):
    (found,) = examiner.examine(predict(live_cluster(OF_WEB, *others))).findings
    assert (found.check, found.severity) == ("monitor/no-ingress", "warning")
    assert found.message == f"the Probe finds no Ingress to probe: {why}"


def test_an_ingress_with_fields_of_the_wrong_type_stops_nothing():
    odd = ingress() | {"spec": {"rules": [1, {"host": "a", "http": []}], "tls": "yes"}}
    assert [each.probed for each in predict(inventory(OF_WEB, odd)).targets] == ["http://a/"]


@rows(
    "asked, code, said",
    probed=("ing/shop/web", 0, "target=http%3A%2F%2Fb%2Fy"),
    selected_in_vain=("ing/shop/bare", 1, "the Probe makes no target of ingress/shop/bare"),
    not_selected=("ing/shop/other", 1, "no Probe selects ingress/shop/other"),
    the_probe=("probe/shop/web", 0, "3 targets"),
)
def test_explain(capsys, tmp_path, asked, code, said):
    bare = ingress("bare", labels={"app": "web"})
    (file := tmp_path / "app.yaml").write_text(as_yaml(OF_WEB, WEB, UNRELATED, bare))
    result, out, _ = scrapeplan(capsys, "explain", asked, "-f", file)
    assert (result, said in out) == (code, True), out
