"""A request on a Service, beside a hand-written monitor of that Service."""

from tests.builders import deployment, prometheus, rows, service, service_monitor
from tests.checks.worlds import ids, policy
from tests.inventory.kubernetes.refusals import named

BY_NAME = [{"name": "metrics", "port": 80, "targetPort": "metrics"}]


def asking(port):
    return service(
        annotations={"prometheus.io/scrape": "true", "prometheus.io/port": port}, ports=BY_NAME
    )


def beside(ports):
    return named("other", deployment(ports=ports))


@rows(
    "objects, expected",
    the_services_own_number=([asking("80")], ["intent/covered"]),
    a_workload_without_the_port=([asking("9102"), beside({})], ["intent/covered"]),
    one_that_has_it_under_another_name=(
        [asking("9102"), beside({"m": 9102})],
        ["scrape/duplicate"],
    ),
)
def test_what_is_covered(objects, expected):
    assert ids(deployment(), service_monitor(), *objects) == expected


def test_nobody_is_told_to_open_the_services_number():
    closed = policy(ingress=[{"ports": [{"port": 9102}]}])
    assert ids(deployment(), asking("80"), closed, prometheus()) == ["intent/service-port"]
