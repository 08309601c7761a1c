"""Whatever is in a manifest, a spec, a stack file or a job, a command gives no traceback."""

import json
import random
from pathlib import Path

import pytest

from tests.builders import scrapeplan
from tests.features.diff.comparing import pod, rules
from tests.worlds import SEEDS, world

JUNK = [
    None,
    "",
    "x y",
    "(",
    "\x00é",
    -1,
    0,
    70000,
    1.5,
    True,
    [],
    [None],
    [[]],
    ["a"],
    {},
    {"a": 1},
    "{{ .a }}",
    "x" * 300,
    2**64,
    "[{port: 1}, 2]",
]
COMMANDS = (
    "check",
    "check -o github",
    "render",
    "targets",
    "explain svc/shop/s0 --relabelings",
    "diff --base base -o markdown",
    "migrate --scrape-config jobs.json",
)
JOB = {
    "job_name": "pods",
    "scrape_timeout": "5s",
    "params": {"a": ["b"]},
    "tls_config": {"ca_file": "ca.pem"},
    "kubernetes_sd_configs": [
        {
            "role": "pod",
            "namespaces": {"names": ["shop"]},
            "selectors": [{"role": "pod", "label": "app!=a"}],
        }
    ],
    "static_configs": [{"targets": ["192.0.2.9:9100"], "labels": {"a": "b"}}],
    "relabel_configs": [
        {"source_labels": ["a"], "regex": "(.+)", "target_label": "b", "replacement": "$1"}
    ],
}


def project(seed):
    objects, settings = world(seed)
    objects = [each for each in objects if each["metadata"].get("namespace") != "no"]
    objects += [pod("web-0", "10.0.0.1", "app0"), rules(Down='up{job="web"} == 0')]
    settings |= {
        "sources": [{"path": "apps.json"}, {"path": "specs.json"}],
        "scrapeConfigs": ["jobs.json"],
        "policies": {"enforcement": "advisory", "minInterval": "15s"},
    }
    return {
        "apps.json": [each for each in objects if each["kind"] != "Monitor"],
        "specs.json": [each for each in objects if each["kind"] == "Monitor"],
        "jobs.json": {"global": {"scrape_interval": "30s"}, "scrape_configs": [JOB]},
        "Pulumi.a.json": {"config": {f"scrapeplan:{k}": value for k, value in settings.items()}},
        "Pulumi.json": {"name": "shop", "stackConfigDir": "."},
    }


def save(files, folder):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_text(json.dumps(data))


def slots(data):
    """Every place that holds a value, as its container and key."""
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from slots(data[key])


@pytest.mark.parametrize("seed", SEEDS)
def test_no_mutation_gives_a_traceback(capsys, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    chance, clean, codes = random.Random(seed), json.dumps(project(seed)), set()
    save(json.loads(clean), Path("base"))
    for command in COMMANDS * 4:
        files = json.loads(clean)
        (name,) = chance.choices(list(files), weights=(10, 3, 3, 3, 1))
        container, key = chance.choice(list(slots(files[name])))
        container[key] = chance.choice(JUNK)
        save(files, Path())
        code, _, errors = scrapeplan(capsys, *command.split(), "-s", "a")
        assert code in (0, 1) or (code, "error: " in errors) == (2, True), errors
        codes.add(code)
    # Some mutations must get past the readers, or the later steps would go untested.
    assert codes > {2}
