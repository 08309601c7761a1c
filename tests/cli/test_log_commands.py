"""Users' text never reaches a CI log as a command."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.reports import objects
from scrapeplan.reports.text import without_commands
from tests.builders import as_yaml, deployment, monitor_spec, rows, scrapeplan, service_monitor

TEXT = "::warning::a ##[error]b ##vso[task.complete]c"
FILE = f"{TEXT}.yaml"
ENDPOINT = {"port": 9102, "params": {TEXT: [TEXT, f"x\n{TEXT}"]}}
APP = (deployment(), monitor_spec(endpoints=[ENDPOINT], labels={"note": TEXT}))


def commands(log):
    """The commands that a runner would find."""
    at_start = (re.match(r"::\w+", line.lstrip()) for line in re.split("[\r\n]", log))
    return [each[0] for each in at_start if each] + re.findall(r"##\w*\[|<\{%", log)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / FILE).write_text(as_yaml(*APP, service_monitor("lost")))
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / FILE).write_text(as_yaml(deployment()))
    return lambda command: scrapeplan(capsys, *command.split(), "-f", FILE)


@pytest.mark.parametrize(
    "command",
    [
        "check",
        "check -o json",
        "targets -o wide",
        "render",
        "render -o json",
        "explain smon/shop/lost",
        "diff --base base",
        "diff --base base -o json",
        "diff --base base -o markdown",
        "check --##[error]",
    ],
)
def test_no_command_prints_one(run, command):
    _, out, err = run(command)
    assert "error" in out + err
    assert commands(out) + commands(err) == []


@rows("command", check="check -o github", diff="diff --base base -o github")
def test_annotations_are_the_only_commands_of_their_format(run, command):
    _, out, err = run(command)
    assert commands(out + err) == [line.partition(" ")[0] for line in out.splitlines()]
    assert "::error file=%3A%3Awarning" in out


@rows("command, load", json=("render -o json", json.loads), yaml=("render", yaml.safe_load_all))
def test_values_stay_the_same(run, command, load):
    loaded = load(run(command)[1])
    monitor = (loaded["items"] if isinstance(loaded, dict) else list(loaded))[-1]
    assert monitor["spec"]["endpoints"][0]["params"] == ENDPOINT["params"]


def test_a_duplicate_key(run, tmp_path):
    key = json.dumps(f"x\n{TEXT}")
    (tmp_path / FILE).write_text(f"{key}: 1\n{key}: 2\n")
    code, _, err = run("check")
    assert (code, commands(err), "warning::a" in err) == (2, [], True)


PIECES = ["::", ":", "warning", "##", "#", "[", "vso", "<{%", "\n", "\r", " ", "\xa0", "\\", '"']


@given(st.lists(st.sampled_from([*PIECES, "w" * 990])).map("".join))
def test_any_text_is_no_command_and_keeps_its_value(text):
    data = {text: [text]}
    as_json = without_commands(json.dumps(data, indent=2))
    as_document = without_commands(objects.as_documents([data]))
    assert commands("\n".join([without_commands(text), as_json, as_document])) == []
    assert json.loads(as_json) == yaml.safe_load(as_document) == data
