"""A `pulumi` command that prints what the real one printed for an edit in shop.py."""

import json
import lzma
import os
from functools import cache
from pathlib import Path

from tests.sources.pulumi import shop

RECORDINGS = Path(__file__).with_name("recordings.json.xz")
_PULUMI = """\
#!/bin/sh
echo "${PWD##*/} $*" >> "${0%/*}/calls"
[ "$1" = stack ] && shift
recording="${0%/*}/${PWD##*/}-$1"
cat "$recording.out"
cat "$recording.err" >&2
read -r code < "$recording.code"
exit "$code"
"""


@cache
def _recordings():
    return json.loads(lzma.decompress(RECORDINGS.read_bytes()))


def set_up(folder, *edits):
    """Writes `repository` and `bin` into a folder, and returns the environment that uses them."""
    top, programs = folder / "repository", folder / "bin"
    shop.write(top, *edits)
    programs.mkdir(exist_ok=True)
    (programs / "pulumi").write_text(_PULUMI)
    (programs / "pulumi").chmod(0o755)
    played = {program: program for program in ("shop", "monitoring", "fleet")}
    played |= {shop.EDITS[edit][0]: edit for edit in edits}
    for program, edit in played.items():
        for command, printed in (_recordings()[program] | _recordings()[edit]).items():
            for stream, text in printed.items():
                (programs / f"{program}-{command}.{stream}").write_text(f"{text}\n")
    for name, port in (("east", 1), ("west", 2)):
        kubeconfig = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name}}],
            "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:{port}"}}],
        }
        (top / f"{name}.kubeconfig").write_text(json.dumps(kubeconfig))
    return {"PATH": os.pathsep.join([str(programs), os.environ["PATH"]])}
