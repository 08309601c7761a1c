"""The selectors that we call blind, against those that lose their data on the real Prometheus.

The real operator writes the jobs. One Prometheus runs those of the base, and is the one that
`--prometheus` asks. Another runs those of every change, and tells them apart by a label.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import pytest

from sandbox import processes
from sandbox.monitoring import containment
from tests.builders import as_yaml, scrapeplan
from tests.conformance import blinding, exporters, objects
from tests.conformance.blinding import BARE, CHANGES, NAMESPACE, NAMING
from tests.rules.worlds import rules

SELECTORS = {f"A{number}": each for number, each in enumerate(NAMING + BARE)}
SERVER = objects.server(
    "blind", NAMESPACE, blinding.SUITE, scrapeInterval="5s", replicas=1, ruleSelector={}
)
NUMBERS = {name: str(number) for number, name in enumerate(CHANGES)}
LABEL = "change"


class Truth(NamedTuple):
    url: str
    # The selectors that have data in the base, and the changes after which each has data.
    before: set
    after: dict
    # How many series there are after each change.
    series: dict

    def blind(self, change):
        return {each for each in self.before if NUMBERS[change] not in self.after[each]}


def labelled(job):
    """The job, with the number of its change on every series."""
    number = job["job_name"].split("/")[2].partition("-")[0]
    mark = {"target_label": LABEL, "replacement": number}
    fields = ("relabel_configs", "metric_relabel_configs")
    return job | {field: [*job.get(field, ()), mark] for field in fields}


def counts(url, selector):
    """Counts every series that was ever scraped, so a scrape that times out changes nothing."""
    query = f"count by ({LABEL}) (last_over_time({selector}[1h]))"
    result = exporters.get(url, "query", query=query)["result"]
    return {each["metric"].get(LABEL): int(each["value"][1]) for each in result}


def has_scraped(url, count):
    return len(exporters.get(url, "query", query="max_over_time(up[1h]) == 1")["result"]) == count


@pytest.fixture(scope="module")
def truth(shared_box):
    every = [m for name in CHANGES for m in blinding.monitors(CHANGES[name], f"{NUMBERS[name]}-")]
    shared_box.apply([*blinding.workloads(), *every])
    shared_box.settle()
    shared_box.apply([SERVER])
    with shared_box.prometheus_for(NAMESPACE, "blind") as prometheus:
        active = prometheus.settle()
        jobs = prometheus.config()
        assert (len(jobs), prometheus.rejections()) == (len(every), [])
    shared_box.kubectl("delete", "prometheus", "blind", f"--namespace={NAMESPACE}")
    base = [each for each in jobs if f"/{NUMBERS['nothing']}-" in each["job_name"]]
    with exporters.proxy(blinding.METRICS) as proxy, processes.supervised() as supervisor:

        def started(supervisor, scrape_configs):
            config = {"global": {"scrape_interval": "5s"}, "scrape_configs": scrape_configs}
            contained = containment.contain(config, proxy, str(shared_box.kubeconfig), NAMESPACE)
            pools = {each["job_name"] for each in scrape_configs}
            count = sum(each["scrapePool"] in pools for each in active)
            url = exporters.prometheus(supervisor, contained)
            assert processes.eventually(lambda: has_scraped(url, count))
            return url

        # This one ends before the tests: its thousands of scrapes would make the other's time out.
        with processes.supervised() as briefly:
            changed = started(briefly, [labelled(each) for each in jobs])
            after = {each: counts(changed, each) for each in SELECTORS.values()}
            series = counts(changed, f'{{{LABEL}!=""}}')
        today = started(supervisor, base)
        before = {each for each in SELECTORS.values() if counts(today, each)}
        yield Truth(today, before, after, series)


@pytest.fixture
def diff(capsys, tmp_path, monkeypatch):
    def run(change, *flags):
        for side, edit in (("base", {}), ("head", CHANGES[change])):
            (tmp_path / side).mkdir(exist_ok=True)
            alerts = rules(SELECTORS, namespace=NAMESPACE)
            manifests = [*blinding.workloads(), SERVER, *blinding.monitors(edit), alerts]
            (tmp_path / side / "all.yaml").write_text(as_yaml(*manifests))
        monkeypatch.chdir(tmp_path / "head")
        arguments = ("diff", "-f", ".", "--base", "../base", "-o", "json", *flags)
        return json.loads(scrapeplan(capsys, *arguments)[1])

    return run


def named(report):
    """The selectors of the alerts, by whether they are certain to be blind."""
    found = defaultdict(set)
    for each in report["rules"]:
        found[each["certain"]].add(SELECTORS[each["name"]])
    return found


def test_the_changes_are_many_and_most_do_harm(truth):
    assert len([each for each in CHANGES if truth.blind(each)]) >= 50


@pytest.mark.parametrize("change", CHANGES)
def test_with_prometheus_the_blind_selectors_are_exact(truth, diff, change):
    report = diff(change, "--prometheus", truth.url)
    found = named(report)
    assert (found[True], found[False]) == (truth.blind(change), set())
    # Other changes also add series, which the difference would hide.
    if change.startswith(("delete", "drop", "keep")):
        lost = truth.series[NUMBERS["nothing"]] - truth.series[NUMBERS[change]]
        assert report["seriesLost"] == lost


@pytest.mark.parametrize("change", CHANGES)
def test_offline_none_is_false_and_none_that_names_its_targets_is_missed(truth, diff, change):
    found, blind = named(diff(change)), truth.blind(change)
    assert (found[True] & truth.before) - blind == set()
    assert (blind & {*NAMING}) - found[True] - found[False] == set()
