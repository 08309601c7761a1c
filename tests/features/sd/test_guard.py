import json
import re

import pytest

from scrapeplan.cli.commands.sd import Publisher
from scrapeplan.features.sd import guard
from scrapeplan.features.sd.records import Discovery
from scrapeplan.inventory.resources import Ref
from scrapeplan.settings import DeletionGuard
from tests.builders import as_yaml, deployment, rows, scrapeplan, service, service_monitor
from tests.external import spec


def machines(count, prefix="vm"):
    return [spec(f"{prefix}{i}", addresses=[f"192.0.2.{i + 1}"]) for i in range(count)]


def counts(folder):
    return sorted(len(json.loads(path.read_text())) for path in folder.iterdir())


@pytest.fixture
def sd(capsys, tmp_path):
    def run(objects, *flags):
        (tmp_path / "app.yaml").write_text(as_yaml(deployment(), *objects))
        return scrapeplan(
            capsys, "sd", "-f", tmp_path / "app.yaml", "--dir", tmp_path / "out", *flags
        )

    return run


@rows(
    ("before", "after", "code", "files"),
    many=(machines(6), [], 1, 6),
    few=(machines(5), [], 0, 0),
    a_small_share=(machines(30), machines(24), 0, 24),
    renamed=(machines(6), machines(6, "host"), 0, 6),
)
def test_a_run_that_loses_many_monitors_writes_nothing(sd, tmp_path, before, after, code, files):
    sd(before)
    assert (sd(after)[0], counts(tmp_path / "out")) == (code, [1] * files)


def test_emptied_files_count_and_only_that_set_can_be_accepted(sd, tmp_path):
    (out := tmp_path / "out").mkdir()
    for i in range(7):
        group = {"targets": [f"10.0.0.{i}:9102"]}
        (out / f"servicemonitor_shop_m{i}.scrapeplan.json").write_text(json.dumps([group]))
    (out / "servicemonitor_shop_m6.scrapeplan.json").write_text("cut off")
    no_pods = [service(), *(service_monitor(f"m{i}", selector={}) for i in range(7))]
    code, _, said = sd(no_pods)
    assert (code, "6 of 6 monitors would lose every target.\n  servicemonitor/shop/m0" in said) == (
        1,
        True,
    )
    assert sd(no_pods, "--accept", "lose-6-0")[0] == 1
    assert sd(no_pods, "--accept", re.search("--accept (.+)", said)[1])[0] == 0
    assert counts(out) == [0] * 7


def test_a_running_sd_keeps_the_lost_targets_and_follows_the_others(tmp_path, capsys):
    def publish(*sizes):
        groups = {
            Ref("PodMonitor", "shop", f"m{i}"): [
                {"targets": [f"10.0.{i}.{n}"]} for n in range(size)
            ]
            for i, size in enumerate(sizes)
        }
        publisher.publish_or_keep(lambda: Discovery(groups, {}, frozenset(), ()))
        return counts(tmp_path), capsys.readouterr().err.count("Stopped by the deletion guard")

    publisher = Publisher(tmp_path, None, None, False, DeletionGuard())
    assert publish(1, 1, 1, 1, 1, 1, 1) == ([1] * 7, 0)
    assert publish(2) == ([1] * 6 + [2], 1)
    assert publish(3, 0, 0) == ([1] * 6 + [3], 0)
    assert publish(3, 2, 2, 0) == ([0, 2, 2, 3], 0)


def test_a_running_sd_accepts_a_loss_once(tmp_path):
    groups = {Ref("ScrapeConfig", "shop", f"m{i}"): [{"targets": [f"vm{i}:80"]}] for i in range(6)}
    full, empty = Discovery(groups, {}, frozenset(), ()), Discovery({}, {}, frozenset(), ())
    Publisher(tmp_path, None, None, False, DeletionGuard()).publish(full)
    digest = guard.objection(guard.addresses(full), empty, DeletionGuard()).split()[-1]
    publisher = Publisher(tmp_path, None, None, False, DeletionGuard(accept=digest))
    files = []
    for discovery in (empty, full, empty):
        publisher.publish_or_keep(lambda discovery=discovery: discovery)
        files.append(len(counts(tmp_path)))
    assert files == [0, 6, 6]
