import json

import pytest

from tests.builders import (
    as_yaml,
    deployment,
    probe,
    scrapeplan,
    service,
    service_monitor,
)
from tests.checks.worlds import ASKS, pod, pod_monitor


@pytest.fixture
def targets(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(objects, *flags):
        (tmp_path / "app.yaml").write_text(as_yaml(*objects))
        return scrapeplan(capsys, "targets", "-f", "app.yaml", *flags)

    return run


def test_table(targets):
    assert targets([deployment("cart", ASKS), pod(), pod_monitor()]) == (
        0,
        "OBJECT                URL                           JOB       EVERY  POOL\n"
        "deployment/shop/cart  http://<pod>:9102/metrics     cart      30s    "
        "serviceMonitor/shop/cart-metrics-0c704d/0\n"
        "pod/shop/web-1        http://10.0.0.1:9102/metrics  shop/web  30s    "
        "podMonitor/shop/web/0\n",
        "Not checked: selection: the input has no Prometheus object, so every monitor counts as "
        "selected.\n2 targets predicted. <pod> stands for each pod of a workload.\n",
    )


def test_json(targets):
    _, out, _ = targets([deployment(), pod_monitor()], "-o", "json")
    assert json.loads(out)["targets"] == [
        {
            "pool": "podMonitor/shop/web/0",
            "object": {"kind": "Deployment", "namespace": "shop", "name": "web"},
            "scheme": "http",
            "port": 9102,
            "path": "/metrics",
            "url": None,
            "labels": {
                "container": "app",
                "endpoint": "metrics",
                "job": "shop/web",
                "namespace": "shop",
            },
            "interval": "30s",
            "timeout": "10s",
            "monitor": {"kind": "PodMonitor", "namespace": "shop", "name": "web"},
            "prometheus": None,
        }
    ]


@pytest.mark.parametrize("flags", [["--current"], ["-n", "ops"]])
def test_the_plan_or_a_namespace_can_be_left_out(targets, flags):
    assert targets([deployment(annotations=ASKS)], *flags)[:2] == (0, "")


def test_errors_and_gaps_go_to_stderr_and_do_not_fail_it(targets):
    code, out, err = targets([service("db"), service_monitor(), probe("ping", ingress={})])
    assert (code, out) == (0, "")
    assert "[monitor/no-service]" in err
    assert "Not predicted: probe/shop/ping: the input does not hold the Ingresses of" in err
