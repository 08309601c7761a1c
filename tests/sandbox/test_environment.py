import os
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import environment


def for_commands(monkeypatch, ambient):
    monkeypatch.setattr(os, "environ", ambient)
    return environment.for_commands(Path("/box"), Path("/box/kubeconfig"), [Path("/tools/pulumi")])


def test_nothing_that_points_at_a_real_system_is_inherited(monkeypatch):
    foreign = ["KUBECONFIG", "KUBERNETES_SERVICE_HOST", "PULUMI_ACCESS_TOKEN", "PROMETHEUS_URL"]
    env = for_commands(monkeypatch, dict.fromkeys([*foreign, "EDITOR", "PATH"], "ambient"))
    assert {name: value for name, value in env.items() if "ambient" in value} == {
        "EDITOR": "ambient",
        "PATH": f"/tools:{Path(sys.executable).parent}:ambient",
    }


EXEMPTIONS = {
    "none": ({}, "127.0.0.1,localhost,::1"),
    "both spellings": ({"NO_PROXY": "a,localhost", "no_proxy": "b"}, "a,localhost,b,127.0.0.1,::1"),
    "everything": ({"no_proxy": "*"}, "*"),
}


@pytest.mark.parametrize(("ambient", "expected"), EXEMPTIONS.values(), ids=EXEMPTIONS)
def test_loopback_bypasses_any_proxy(monkeypatch, ambient, expected):
    env = for_commands(monkeypatch, ambient)
    assert (env["NO_PROXY"], env["no_proxy"]) == (expected, expected)


def test_the_command_line_starts_with_the_standard_library_alone():
    command = [sys.executable, "-S", "-m", "sandbox", "--help"]
    result = subprocess.run(command, cwd=environment.CHECKOUT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
