"""Our table of Alertmanager's matchers against amtool."""

import subprocess

from sandbox import tools
from scrapeplan.rules.promql.selectors import Matcher
from tests.alertmanagers import file
from tests.rules.alertmanager.test_matchers import SYNTAX


@SYNTAX
def test_amtool_reads_the_same_matchers(text, expected, tmp_path):
    """It refuses the same texts, and an alert with the values that we read takes the route."""
    (tmp_path / "file").write_text(file({"receiver": "pager", "matchers": [text]}))
    labels = [
        str(matcher) for matcher in map(Matcher._make, expected or ()) if matcher.operator == "="
    ]
    labels += ["a=1"] * (expected == [("a", "=~", r"\d+")])
    command = [tools.amtool(), "config", "routes", "test", "--config.file=file", "z=z", *labels]
    answer = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    assert (answer.returncode == 0) == (expected is not None), answer.stderr
    assert expected is None or answer.stdout.splitlines()[-1] == "pager"
