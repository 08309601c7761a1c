"""Findings that the base is asked about only once the change has them."""

from scrapeplan.checks.scrape import duplicates
from scrapeplan.features.diff import findings
from tests.builders import deployment, rows, service, service_monitor
from tests.checks.worlds import analysed
from tests.features.diff.comparing import compare


def app(name="web", silence=None, **endpoint):
    annotations = {"scrapeplan/silence": silence} if silence else None
    endpoints = [{"port": "metrics"} | endpoint]
    return [
        deployment(name, ports={"http": 9102}),
        service(name, labels={"app": name}),
        service_monitor(name, annotations=annotations, endpoints=endpoints),
    ]


def asking(scheme):
    request = {"scrapeplan/endpoints": f"[{{port: 9102, scheme: {scheme}}}]"}
    return [deployment(annotations=request, ports={"http": 9102})]


NO_SOURCE = {"relabelings": [{"sourceLabels": ["__name__"], "targetLabel": "name"}]}
SCHEME, RELABELING = ["scrape/scheme"], ["relabeling/no-source-label"]
TWICE = [duplicates.SCRAPED_TWICE.id]


@rows(
    "before, after, settings, new, older",
    a_scheme_stays_wrong=(app(scheme="https"), app(scheme="https"), {}, [], SCHEME),
    a_scheme_becomes_wrong=(app(), app(scheme="https"), {}, SCHEME, []),
    a_relabeling_stays=(app(**NO_SOURCE), app(**NO_SOURCE), {}, [], RELABELING),
    a_relabeling_is_added=(app(), app(**NO_SOURCE), {}, RELABELING, []),
    another_monitor_had_it=(app("cart", **NO_SOURCE), app(**NO_SOURCE), {}, RELABELING, []),
    no_longer_silenced=(
        app(silence=SCHEME[0], scheme="https"),
        app(scheme="https"),
        {},
        SCHEME,
        [],
    ),
    with_another_severity=(
        app(scheme="https"),
        app(scheme="https"),
        {"checks": {"scrape/scheme": "error"}},
        [],
        SCHEME,
    ),
    of_a_generated_monitor=(asking("https"), asking("https"), {}, [], SCHEME),
    of_a_shared_monitor=(asking("https"), asking("https"), {"layout": "shared"}, [], SCHEME),
)
def test_new_and_older(before, after, settings, new, older):
    report = compare(before, after, **settings)
    found = [[e.check for e in each] for each in (report.new_findings, report.older_findings)]
    assert found == [new, older]
    in_full = (analysed(*side, **settings).findings for side in (before, after))
    assert (report.new_findings, report.older_findings) == findings.split(*in_full)


def second_monitor(name):
    return service_monitor(name, selector={"matchLabels": {"app": "web"}})


def renamed(objects, name):
    *others, monitor = objects
    return [*others, monitor | {"metadata": monitor["metadata"] | {"name": name}}]


@rows(
    "before, after, older",
    its_own_finding=(app(**NO_SOURCE), renamed(app(**NO_SOURCE), "other"), RELABELING),
    a_double_scrape=([*app(), second_monitor("x")], [*app(), second_monitor("z")], TWICE),
    one_that_moves_to_the_other=(
        [*app(), second_monitor("x")],
        [*app(), second_monitor("a")],
        TWICE,
    ),
)
def test_a_renamed_monitor_brings_no_finding(before, after, older):
    report = compare(before, after)
    assert (report.new_findings, [found.check for found in report.older_findings]) == ((), older)
