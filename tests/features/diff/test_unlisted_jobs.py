"""Jobs whose targets cannot be listed, under several servers."""

from tests.builders import prometheus, rows, service_monitor
from tests.features.diff.comparing import compare

KUBELET = service_monitor("kubelet", "kube-system")


@rows(
    ("before", "after", "lost_by"),
    one_of_two_is_deleted=("ab", "a", ["b"]),
    the_only_one_is_renamed=("a", "b", []),
    one_of_two_is_renamed=("ab", "ac", []),
    a_second_comes=("a", "ab", []),
    the_first_comes=("", "a", []),
)
def test_a_job_that_one_server_loses_is_lost(before, after, lost_by):
    report = compare(*([KUBELET, *map(prometheus, names)] for names in (before, after)))
    found = [(e.effect, e.target.server.name) for each in report.impacts for e in each.changes]
    assert found == [("lost", name) for name in lost_by]
