"""The selectors that we call blind after remote write, against three real servers in a chain.

The real operator writes the external labels and write relabelings of `edge`, one item for each
change. They all go to one receiver, which tells them apart by a label, and writes on to a third.
"""

import json

import pytest
import yaml

from sandbox import processes
from sandbox.monitoring import containment
from sandbox.monitoring.operator import Shard
from tests.builders import manifest
from tests.conformance import exporters, objects
from tests.conformance.objects import rule
from tests.features.diff.comparing import compare
from tests.rules.worlds import by_name, rules

NAMESPACE = SUITE = "writing"
METRICS = 'cart_errors_total{code="500"} 1\ncart_owner{cluster="own"} 1\nqueue_length 1\n'
CHANGES = {
    "nothing": [],
    "keep": [by_name("keep", "cart_.*")],
    "two_keeps": [by_name("keep", "cart_.*"), by_name("keep", "up")],
    "only_recorded": [by_name("keep", "job:.*")],
    "drop_recorded": [by_name("drop", "job:.*")],
    "drop_up": [by_name("drop", "up")],
    "drop_job": [rule("drop", "job", regex="cart")],
    "drop_other_job": [rule("drop", "job", regex="till")],
    "keep_by_external_label": [rule("keep", "region", regex="eu")],
    "drop_by_external_label": [rule("drop", "prometheus", regex="writing/edge")],
    "drop_external_label": [rule("labeldrop", regex="region")],
    "rewrite_job": [rule("replace", "job", targetLabel="job", replacement="edge-$1")],
    "rename": [
        rule("replace", "__name__", regex="queue_(.*)", targetLabel="__name__", replacement="q_$1")
    ],
}
SELECTORS = (
    'up{job="cart"}',
    'up{job="cart",region="eu"}',
    'up{job="cart",prometheus="writing/edge"}',
    'cart_errors_total{job="cart"}',
    'cart_errors_total{job="cart",code="500",cluster="a"}',
    'cart_owner{job="cart",cluster="own"}',
    'queue_length{job="cart"}',
    'job:errors:sum{job="cart"}',
    'job:errors:sum{region="eu"}',
)
RECORDING = {"record": "job:errors:sum", "expr": 'sum by (job) (cart_errors_total{job="cart"})'}
MONITOR = manifest(
    objects.ALPHA,
    "ScrapeConfig",
    "cart",
    NAMESPACE,
    spec={"jobName": "cart", "staticConfigs": [{"targets": ["cart:1"]}], "scrapeInterval": "1s"},
)


def write_to(namespace, relabelings=()):
    url = f"http://prometheus-operated.{namespace}.svc:9090/api/v1/write"
    return {"url": url, "writeRelabelConfigs": list(relabelings)}


def edge(writes, **spec):
    labels = {"cluster": "a", "region": "eu"}
    return objects.server(
        "edge", NAMESPACE, SUITE, externalLabels=labels, remoteWrite=writes, ruleSelector={}, **spec
    )


def world(change, reader):
    """`central` gets the series from `edge`, and `global` from `central`."""
    accepting = {"enableRemoteWriteReceiver": True, "ruleSelector": {}}
    central = accepting | {"remoteWrite": [write_to("global")], "externalLabels": {"region": "x"}}
    return [
        objects.suite_namespace(NAMESPACE, SUITE),
        MONITOR,
        edge([write_to("central", CHANGES[change])], replicas=1),
        manifest(objects.OPERATOR, "Prometheus", "central", "central", spec=central),
        manifest(objects.OPERATOR, "Prometheus", "global", "global", spec=accepting),
        rules({RECORDING["record"]: RECORDING["expr"]}, namespace=NAMESPACE),
        rules({f"A{i}": selector for i, selector in enumerate(SELECTORS)}, namespace=reader),
    ]


def sending(write, url):
    """The item with a loopback URL in place of the Service's, and no wait for a full batch."""
    relabelings = write.get("write_relabel_configs", [])
    queue = {"batch_send_deadline": "200ms"}
    return {
        "url": f"{url}/api/v1/write",
        "write_relabel_configs": relabelings,
        "queue_config": queue,
    }


@pytest.fixture(scope="module")
def with_data(shared_box):
    """For each receiver and selector: the changes after which it has data."""
    marked = [
        write_to("central", [*relabelings, {"targetLabel": "change", "replacement": name}])
        for name, relabelings in CHANGES.items()
    ]
    shared_box.apply([objects.suite_namespace(NAMESPACE, SUITE), MONITOR])
    shared_box.apply([edge(marked)])
    shared_box.operator.wait_for(shard := Shard(NAMESPACE, "edge"))
    config = yaml.safe_load(shared_box.operator.config(shard))
    shared_box.kubectl("delete", "prometheus", "edge", f"--namespace={NAMESPACE}")
    receiver = "--web.enable-remote-write-receiver"
    with exporters.proxy({1: METRICS}) as proxy, processes.supervised() as supervisor:
        urls = {"global": exporters.prometheus(supervisor, {}, receiver)}
        labels = {"external_labels": {"region": "x", "prometheus": "central/central"}}
        central = {"global": labels, "remote_write": [sending({}, urls["global"])]}
        urls["central"] = exporters.prometheus(supervisor, central, receiver)
        group = {"name": "a", "interval": "1s", "rules": [RECORDING]}
        (supervisor.folder / "rules.json").write_text(json.dumps({"groups": [group]}))
        writes = [sending(write, urls["central"]) for write in config["remote_write"]]
        contained = containment.contain(config, proxy, "", NAMESPACE)
        exporters.prometheus(
            supervisor, contained | {"remote_write": writes, "rule_files": ["rules.json"]}
        )

        def changes(url, query):
            result = exporters.get(url, "query", query=query)["result"]
            return {row["metric"]["change"] for row in result}

        # By the tenth recorded sample, each queue has had time to send what it ever will.
        settled = 'count_over_time(job:errors:sum{change="nothing"}[1h]) >= 10'
        assert processes.eventually(lambda: changes(urls["global"], settled))
        return {(name, s): changes(url, s) for name, url in urls.items() for s in SELECTORS}


@pytest.mark.parametrize("reader", ["central", "global"])
@pytest.mark.parametrize("change", CHANGES)
def test_blind_selectors(with_data, change, reader):
    assert all("nothing" in changes for changes in with_data.values())
    report = compare(world("nothing", reader), world(change, reader))
    blind = {SELECTORS[int(name[1:])] for _, name in report.blind_alerts}
    assert blind == {s for s in SELECTORS if change not in with_data[reader, s]}
