"""Our own monitors, from the installed command."""

import json
import subprocess
import sys
from pathlib import Path

from tests import builders


def rendered(manifests, *flags):
    command = [Path(sys.executable).with_name("scrapeplan"), "render", "-f", "-", "-o", "json"]
    text = builders.as_yaml(*manifests)
    result = subprocess.run(
        [*command, *flags], input=text, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["items"]
