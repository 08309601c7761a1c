"""The fields of a spec that hold for the whole monitor."""

import pytest

from scrapeplan.errors import InputError
from scrapeplan.intents.specs import MonitorSpec
from scrapeplan.inventory.operator.monitor_fields import LEVELS
from tests.builders import deployment, monitor_spec, plan

LEFT_OUT = {
    "jobLabel": "`job` gives the name itself",
    "namespaceSelector": "a spec reaches only its own namespace",
    "selector": "it is computed",
    "selectorMechanism": "RoleSelector costs Prometheus a watch for each monitor",
    "serviceDiscoveryRole": "it is the server's choice, whose rights it needs",
    "targetLabels": "a generated Service has none of the user's labels",
}


def test_each_field_of_the_crd_is_accepted_or_knowingly_left_out():
    accepted = {field.alias for field in MonitorSpec.model_fields.values()}
    assert LEVELS["ServiceMonitor"]["spec",] - accepted == LEFT_OUT.keys()


def test_they_reach_the_monitor_as_the_api_server_takes_them():
    spec = monitor_spec(
        fallbackScrapeProtocol="prometheustext0.0.4",
        scrapeProtocols=["PrometheusProto", "PrometheusProto"],
        convertClassicHistogramsToNHCB=True,
        nativeHistogramMinBucketFactor=1.1,
    )
    (monitor,) = (e for e in plan(deployment(), spec).objects if e.ref.kind == "ServiceMonitor")
    assert {k: v for k, v in monitor.spec.items() if k not in ("selector", "endpoints")} == {
        "convertClassicHistogramsToNHCB": True,
        "fallbackScrapeProtocol": "PrometheusText0.0.4",
        "nativeHistogramMinBucketFactor": "1.1",
        "scrapeProtocols": ["PrometheusProto"],
    }


def test_job_label_is_answered_with_job():
    with pytest.raises(InputError, match='Use "job" in a Monitor spec'):
        plan(deployment(), monitor_spec(jobLabel="app"))
