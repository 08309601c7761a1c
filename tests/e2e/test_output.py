"""What a real `pulumi up` prints."""

import re

from tests.builders import deployment, service
from tests.cli.test_log_commands import FILE, commands

# Each gets the warning annotation/loose.
LOOSE = {"prometheus.io/scrape": "True", "prometheus.io/port": "9102"}


def test_an_unchanged_run_counts_its_findings_and_no_run_prints_a_command(project, ns):
    web, db = deployment("web", LOOSE, namespace=ns), service("db", LOOSE, namespace=ns)
    project.write(web, db, file=FILE)
    first, second = (project.pulumi("up", "--yes", "--skip-preview") for _ in range(2))
    assert (first.code, second.code) == (0, 0), first.output + second.output
    assert first.output.count("[annotation/loose]") >= 2
    assert commands(first.output) == []
    assert "[annotation/loose]" not in second.output
    assert set(re.findall(r"Not shown: (.*) on objects", second.output)) == {"2 warnings"}
