"""`make bench` measures all that docs/speed.md cites. `python -m benchmarks PART` runs one part."""

import sys
import tempfile
from pathlib import Path

from benchmarks import (
    alerting,
    applying,
    discovering,
    offline,
    paging,
    pulumi_review,
    rendering,
    reviewing,
    sharing,
    sizes,
    soaking,
    watching,
)
from benchmarks.measuring import HEADING

_PARTS = {
    "bare": applying.beside_a_bare_program,
    "tools": applying.beside_other_tools,
    "large": applying.at_a_thousand,
    "offline": offline.rows,
    "sizes": sizes.rows,
    "rules": alerting.rows,
    "paging": paging.rows,
    "prometheus": discovering.rows,
    "render": rendering.rows,
    "releases": reviewing.among_releases,
    "repository": reviewing.in_a_large_repository,
    "pulumi": pulumi_review.rows,
    "shared": sharing.rows,
    "watch": watching.rows,
    "soak": soaking.rows,
}

if unknown := set(sys.argv[1:]) - _PARTS.keys():
    sys.exit(f"There is no part {min(unknown)}. Use one of {', '.join(_PARTS)}.")
print(HEADING)
for name in sys.argv[1:] or _PARTS:
    with tempfile.TemporaryDirectory() as folder:
        for row in _PARTS[name](Path(folder)):
            print(row, flush=True)
