"""The parts of the docs that come from the code. `make docs` runs this to rewrite them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import typer

from scrapeplan.cli import running
from tests.builders import ROOT

MARKER = "<!-- `make docs` writes the rest of this page from the code. -->\n"
# A flag that this many commands have, with the same meaning, is described only once.
SHARED_BY = 4
RENAME_A_PORT = """
    git init -q -b main && git add . && git commit -qm base
    sed -i '0,/name: metrics,/s//name: http-metrics,/' stacks/workloads/shop.yaml
"""


def shell(command, folder):
    """Returns what the command prints on stdout and stderr, in the order of a terminal."""
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "PYTHONPATH": str(ROOT / "components"),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_NAME": "docs",
        "GIT_COMMITTER_NAME": "docs",
        "EMAIL": "docs@example.com",
    }
    done = subprocess.run(
        ["sh", "-c", f"exec 2>&1\n{command}"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=False,
    )
    # 1 is a verdict, such as "blocked". Anything else is an example that no longer runs.
    assert done.returncode in (0, 1), f"{command}\n{done.stdout}"
    assert "Traceback" not in done.stdout, f"{command}\n{done.stdout}"
    return done.stdout


def with_real_output(text, in_sample_shop=False):
    """Returns the page with the output of each `$ command` in its console blocks made current.

    A YAML block that starts with `# NAME.yaml` is saved under that name. Output that ends in
    `...` keeps its number of lines. Other blocks, such as `sh`, are not run.
    """

    def rerun(match):
        command, shown = match.groups()
        lines = shell(command, folder).splitlines(keepends=True)
        if shown.endswith("...\n"):
            lines[shown.count("\n") - 1 :] = ["...\n"]
        return f"$ {command}\n{''.join(lines)}"

    def block(match):
        language, body = match.groups()
        if language == "console":
            body = re.sub(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", rerun, body)
        elif named := re.match(r"# ([\w-]+\.yaml)\n", body):
            (folder / named[1]).write_text(body)
        return f"```{language}\n{body}```"

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if in_sample_shop:
            shutil.copytree(ROOT / "stacks", folder / "stacks")
            shutil.copy(ROOT / "Pulumi.yaml", folder)
            shell(RENAME_A_PORT, folder)
        return re.sub(r"(?ms)^```(\w*)\n(.*?)^```", block, text)


def with_command_reference(text):
    """Returns the page with a section for each command after the marker."""
    group = typer.main.get_command(running.application([]))
    root = typer.Context(group, info_name="scrapeplan")
    rows = {name: argument_rows(name, command, root) for name, command in group.commands.items()}
    counts = Counter(row for own in rows.values() for row in own)
    shared = [row for row, count in counts.items() if count >= SHARED_BY]
    sections = [f"\n## Shared flags\n\nEach command names those that it takes.\n{table(shared)}"]
    for name, command in group.commands.items():
        sections.append(command_section(name, command, root, rows[name], shared))
    return text[: text.index(MARKER)] + MARKER + "".join(sections)


def argument_rows(name, command, root):
    """Returns the flags and the meaning of each of a command's arguments."""
    context = typer.Context(command, info_name=name, parent=root)
    return [row for parameter in command.params if (row := parameter.get_help_record(context))]


def command_section(name, command, root, rows, shared):
    context = typer.Context(command, info_name=name, parent=root)
    usage = " ".join(["scrapeplan", name, *command.collect_usage_pieces(context)])
    about = "\n\n".join(map(as_markdown, command.help.split("\n\n")))
    section = f"\n## {name}\n\n{about}\n\n```\n{usage}\n```\n"
    section += table([row for row in rows if row not in shared])
    if names := [f"`{re.search(r'--[a-z-]+', row[0])[0]}`" for row in rows if row in shared]:
        section += f"\nIt takes these [shared flags](#shared-flags): {', '.join(names)}.\n"
    return section


def table(rows):
    text = "".join(f"| `{flags}` | {as_markdown(meaning)} |\n" for flags, meaning in rows)
    # Inside a table, a bar needs its backslash even in code.
    text = re.sub(r"(?<=\S)\|(?=\S)", r"\\|", text)
    return f"\n| Argument | Meaning |\n|---|---|\n{text}" if text else ""


def as_markdown(help_text):
    """Returns help text on one line, with Markdown's characters escaped outside of backticks."""
    parts = " ".join(help_text.split()).split("`")
    parts[::2] = [re.sub(r"[*<]", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts)


GENERATED = {
    "README.md": partial(with_real_output, in_sample_shop=True),
    "docs/pull-requests.md": partial(with_real_output, in_sample_shop=True),
    "docs/deploying.md": with_real_output,
    "docs/reference/commands.md": with_command_reference,
    "docs/monitor.schema.json": lambda _: shell("scrapeplan schema", ROOT),
}

if __name__ == "__main__":
    for path, refreshed in GENERATED.items():
        page = ROOT / path
        page.write_text(refreshed(page.read_text()))
