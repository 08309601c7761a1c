import re
from pathlib import Path

import pytest

from scrapeplan.pipeline import analysis, planning
from scrapeplan.reports.findings import as_paragraph
from tests.builders import (
    deployment,
    manifest,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.broken import APP, CASES, KPS, TOKEN, scraping
from tests.checks.worlds import ASKS, analysed, ids, inputs, pod, pod_monitor, said

_, *_SECTIONS = re.split(r"\n?# (.*)\n", Path(__file__).with_name("broken.txt").read_text())
EXPECTED = dict(zip(_SECTIONS[::2], _SECTIONS[1::2], strict=True))
TERMINATING = pod()
TERMINATING["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("order", [list, reversed])
def test_a_broken_monitor_gets_its_root_cause_alone(name, order):
    found = "".join(f"{as_paragraph(each)}\n" for each in analysed(*order(CASES[name])).findings)
    lines = re.compile(r"app\.yaml:\d+" if order is reversed else "^$")
    assert found
    assert lines.sub("", found) == lines.sub("", EXPECTED[name])


@rows(
    "objects, live",
    plain=((*APP, service_monitor(), prometheus()), False),
    annotated=((deployment(annotations=ASKS), KPS), False),
    one_of_two_servers_selects=((*APP, service_monitor(), KPS, prometheus("b")), False),
    two_servers_scrape=((*APP, service_monitor(), prometheus(), prometheus("b")), False),
    scaled_to_zero=((deployment(replicas=0), service(), service_monitor()), True),
    annotated_and_scaled_to_zero=((deployment(annotations=ASKS, replicas=0),), True),
    only_a_lookalike_runs=((deployment(annotations=ASKS, replicas=0), pod("canary")), True),
    pod_monitor_scaled_to_zero=((deployment(replicas=0), pod_monitor()), True),
    pending=((pod(ip=None, phase="Pending"), service(), service_monitor()), True),
    terminating=((TERMINATING, service(), service_monitor()), True),
    finished=((pod(phase="Succeeded"), pod_monitor()), True),
    monitor_alone=((service_monitor(),), False),
    pods_from_a_custom_resource=(
        (service(), service_monitor(), deployment("db"), manifest("x.io/v1", "Shop", "web")),
        False,
    ),
    two_paths=(
        (*APP, service_monitor(endpoints=[{"port": "metrics", "path": p} for p in ("/a", "/b")])),
        False,
    ),
    two_queries=(
        (*APP, service_monitor(endpoints=[{"params": {"module": [m]}} for m in "ab"])),
        False,
    ),
    at_the_limit=((deployment(replicas=2), service(), service_monitor(targetLimit=2)), False),
    limit_shared_by_shards=(
        (deployment(replicas=4), service(), service_monitor(targetLimit=2), prometheus(shards=2)),
        False,
    ),
)
def test_a_healthy_set_up_is_quiet(objects, live):
    assert said(*objects, live=live) == []


def test_a_fix_on_a_generated_monitor_names_the_setting():
    [finding] = analysed(deployment(annotations=ASKS), KPS, monitorLabels={"release": "x"}).findings
    assert (finding.fix, str(finding.location)) == (
        "Make the stack setting `monitorLabels` satisfy release=kps.",
        "app.yaml:15",
    )


SCRAPE = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
UNSCRAPED = ["annotation/not-scraped"]


@rows(
    "others, settings, expected",
    planned=((), {}, []),
    not_applied_yet=((), {"current": True}, UNSCRAPED),
    convention_turned_off=((), {"conventions": ["scrapeplan"], "owner": "us"}, UNSCRAPED),
    convention_of_no_stack=((), {"conventions": ["scrapeplan"]}, []),
    covered_by_hand=((service(), service_monitor()), {"current": True}, []),
    covered_on_another_path=((service(), scraping(path="/x")), {"current": True}, UNSCRAPED),
    another_stacks_namespace=((), {"namespaces": ["ops"]}, []),
    jobs_that_we_cannot_see=((prometheus(additionalScrapeConfigs={}),), {"current": True}, []),
)
def test_annotated_but_not_scraped(others, settings, expected):
    assert ids(deployment(annotations=SCRAPE), *others, **settings) == expected


@rows(
    "objects, expected",
    nothing_to_check=((deployment(),), []),
    no_server=((*APP, service_monitor()), ["NetworkPolicy", "RBAC", "selection"]),
    unseen_secret=((*APP, scraping(**TOKEN), prometheus()), ["NetworkPolicy", "RBAC", "Secrets"]),
)
def test_what_was_not_checked_is_named(objects, expected):
    assert [each.name for each in analysed(*objects).not_checked] == expected


def test_findings_on_ours_leave_out_other_monitors_but_see_them_scrape_twice():
    others = (service(), service_monitor(), service_monitor("broken"))
    read = inputs(deployment(annotations=ASKS), *others, skipCovered=False)
    found = analysis.findings_on_ours(read, planning.make_plan(read))
    assert [(each.check, each.object.name) for each in found] == [
        ("scrape/duplicate", "web-metrics-752b78")
    ]


@rows(
    "settings, fix",
    no_stack=({}, "Add a monitor for it. `scrapeplan render` prints one that you can apply."),
    a_stack=({"owner": "a"}, "Run `pulumi up` in a stack that has this object among its sources."),
)
def test_only_a_stack_is_told_to_run_pulumi(settings, fix):
    found = analysed(deployment(annotations=ASKS), current=True, **settings).findings
    assert [each.fix for each in found] == [fix]
