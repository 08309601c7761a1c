"""The port on which a ServiceEntry's pods are scraped. The entry's own says 9100."""

from tests.builders import deployment, rows
from tests.external import ASKS, SELECTING, entry
from tests.plan.desired.test_external import outcome


@rows(
    ("declared", "numbers", "checks"),
    unnamed=([{"web": 9200}], [9100], []),
    named=([{"metrics": 9200}], [9200], []),
    named_with_two_numbers=([{"metrics": 9200}, {"metrics": 9300}], [9200, 9300], []),
    named_by_some_alike=([{"metrics": 9100}, {}], [9100, 9100], []),
    named_by_some_otherwise=([{"metrics": 9200}, {}], [], ["intent/unsupported"]),
)
def test_a_container_port_of_the_same_name_wins(declared, numbers, checks):
    workloads = (
        deployment(f"db{i}", ports=ports, labels={"app": "db", "n": str(i)})
        for i, ports in enumerate(declared)
    )
    targets = [f"deployment/shop/db{i}:{number}" for i, number in enumerate(numbers)]
    assert outcome(entry(annotations=ASKS, **SELECTING), *workloads) == (targets, checks)
