from dataclasses import replace

from scrapeplan.checks import summary
from tests.builders import inventory, manifest, rows


@rows(
    ("listed", "reasons"),
    from_files=((), []),
    beside_running_pods=(("Pod",), ["its pods are not predicted"]),
)
def test_an_alertmanager_is_passed_over_only_if_it_gets_no_stand_in(listed, reasons):
    files = inventory(manifest("monitoring.coreos.com/v1", "Alertmanager", "main", spec={}))
    found = summary.summarise(replace(files, listed=frozenset(listed)), None)
    assert [each.reason for each in found.passed_over] == reasons
