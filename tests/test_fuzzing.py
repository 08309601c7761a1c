"""Whatever is in a manifest, a spec or an annotation, a command answers without a traceback."""

import json
import random

import pytest
import yaml

from tests.builders import ROOT, monitor_spec, prometheus, scrapeplan, service_monitor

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
]
LINK = {
    "field.cattle.io/targetWorkloadIds": '["deployment:shop:cart"]',
    "field.cattle.io/serviceIDs": '["gateway"]',
}
RULE = {"sourceLabels": ["pod"], "regex": "(.*)", "targetLabel": "a", "replacement": "$1"}


def samples():
    files = sorted((ROOT / "stacks").glob("*/*.yaml"))
    return [
        *(body for file in files for body in yaml.safe_load_all(file.read_text())),
        prometheus(scrapeInterval="30s", version="v3.0.0"),
        service_monitor("gateway", "payments", endpoints=[{"port": "http", "relabelings": [RULE]}]),
        service_monitor(annotations=LINK, selector={"matchLabels": {"cattle.io/metrics": "a"}}),
        monitor_spec("db", workloads=[], addresses=["192.0.2.1:9100", "db.example.com"]),
    ]


def slots(data):
    """Every place that holds a value, as its container and key."""
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from slots(data[key])


@pytest.mark.parametrize("seed", range(4))
def test_no_mutation_gives_a_traceback(capsys, tmp_path, seed):
    chance, clean, codes = random.Random(seed), json.dumps(samples()), set()
    for _ in range(40):
        objects = json.loads(clean)
        container, key = chance.choice(list(slots(objects)))
        container[key] = chance.choice(JUNK)
        (tmp_path / "all.json").write_text(json.dumps(objects))
        codes.add(scrapeplan(capsys, "check", "-f", tmp_path / "all.json")[0])
    # Some mutations must get past the readers, or the later steps would go untested.
    assert {2} < codes <= {0, 1, 2}
