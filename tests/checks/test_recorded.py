"""The checks, against a recording of what the real operator and Prometheus did."""

from scrapeplan.checks.examiner import examine
from scrapeplan.targets.engine import predict
from tests.conformance import named_cases, recording

# It has a target under the Endpoints role only, since nothing mirrors it to a slice.
FAILS_UNDER_ONE_SERVER = {"endpoints-without-service"}


def test_exactly_the_monitors_without_targets_get_an_error():
    findings = examine(predict(recording.load()[0])).findings
    blamed = {each.object.qualified for each in findings if each.severity == "error"}
    assert {case for case in named_cases.CASES if named_cases.monitor_of(case) in blamed} == {
        *named_cases.WITHOUT_TARGETS,
        *named_cases.REJECTED,
        *FAILS_UNDER_ONE_SERVER,
    }
