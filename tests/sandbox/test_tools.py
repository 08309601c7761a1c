import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandbox import tools
from sandbox.tools import cache, golang


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SCRAPEPLAN_CACHE", str(tmp_path))


ROOTS = {
    "chosen": ({"SCRAPEPLAN_CACHE": "/chosen", "XDG_CACHE_HOME": "/xdg"}, "/chosen"),
    "xdg": ({"XDG_CACHE_HOME": "/xdg"}, "/xdg/scrapeplan"),
    "home": ({}, "/home/me/.cache/scrapeplan"),
}


@pytest.mark.parametrize(("env", "expected"), ROOTS.values(), ids=ROOTS)
def test_where_the_cache_is(monkeypatch, env, expected):
    for name, value in (
        {"SCRAPEPLAN_CACHE": "", "XDG_CACHE_HOME": "", "HOME": "/home/me"} | env
    ).items():
        monkeypatch.setenv(name, value)
    assert cache.root() == Path(expected)


def test_an_interrupted_install_starts_afresh():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.installed("tool", "1", interrupted)
    folder = cache.installed("tool", "1", lambda folder: (folder / "whole").touch())
    assert sorted(path.name for path in folder.iterdir()) == [".complete", "whole"]


def test_each_version_is_installed_once_however_many_ask():
    installs = []

    def install(folder):
        time.sleep(0.1)
        installs.append(folder.name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda version: cache.installed("tool", version, install), "1112"))
    assert sorted(installs) == ["tool-1", "tool-2"]


COMPILERS = {
    "the least": ("go version go1.26.3 linux/amd64", True),
    "a later patch, which sorts earlier as text": ("go version go1.26.10 darwin/arm64", True),
    "too old": ("go version go1.9.7 linux/amd64", False),
    "broken": ("", False),
}


@pytest.mark.parametrize(("output", "expected"), COMPILERS.values(), ids=COMPILERS)
def test_which_go_is_suitable(output, expected):
    assert golang.is_suitable(output) is expected


PINS = {
    "pulumi": f"github.com/pulumi/pulumi/pkg/v3 v{tools.CURRENT_PULUMI}",
    "operator": f"github.com/prometheus-operator/prometheus-operator v{tools.OPERATOR}",
    "allocator": f"github.com/open-telemetry/opentelemetry-operator v{tools.ALLOCATOR}",
    # Prometheus x.y.z is the Go module 0.xy.z.
    "prometheus": f"github.com/prometheus/prometheus v0.{tools.PROMETHEUS.replace('.', '', 1)}",
}


@pytest.mark.parametrize(("module", "requirement"), PINS.items(), ids=PINS)
def test_the_cache_key_is_the_version_that_is_built(module, requirement):
    assert requirement in (golang.MODULES / module / "go.mod").read_text()
