"""Pull requests that touch a source with `manage: true`."""

import shutil
from pathlib import Path

import pytest

from tests.builders import deployment, rows, service, service_monitor
from tests.features.diff.test_diff_command import (  # noqa: F401
    commit,
    configure,
    diff,
    repository,
    write,
)

APPS, MANAGED = {"path": "apps"}, {"path": "monitors", "manage": True}
POLICIES = {"rules": {"min-interval": "mandatory"}}
TOO_OFTEN = service_monitor(endpoints=[{"port": "other", "interval": "1s"}])


@pytest.fixture(autouse=True)
def managed(repository):  # noqa: F811
    Path("apps/monitor.yaml").unlink()
    write("apps/deploy.yaml", deployment(), service(), deployment("db"), service("db"))
    write("monitors/web.yaml", service_monitor())
    write("monitors/db.yaml", service_monitor("db"))
    configure(sources=[APPS, MANAGED], policies=POLICIES)
    commit()


def without_the_source():
    shutil.rmtree("monitors")
    configure(sources=[APPS])


def given_back_and_edited():
    configure(sources=[APPS, {"path": "monitors"}])
    write("monitors/web.yaml", service_monitor(endpoints=[{"port": "other"}]))


@rows(
    "change, counts, objects, findings",
    nothing=(lambda: None, [0, 0, 0], [], []),
    an_edit=(
        lambda: write("monitors/web.yaml", service_monitor(endpoints=[{"port": "other"}])),
        [1, 0, 0],
        ["update web"],
        ["monitor/no-port"],
    ),
    a_deleted_file=(Path("monitors/web.yaml").unlink, [1, 0, 0], ["delete web"], []),
    a_held_edit=(
        lambda: write("monitors/web.yaml", TOO_OFTEN),
        [0, 0, 0],
        [],
        ["policy/min-interval", "plan/held"],
    ),
    a_move_to_another_source=(
        lambda: Path("monitors/web.yaml").rename("apps/web.yaml"),
        [0, 0, 0],
        ["update web"],
        ["managed/given-back"],
    ),
    without_the_source=(
        without_the_source,
        [0, 0, 0],
        ["update db", "update web"],
        ["managed/given-back"] * 2,
    ),
    given_back_and_edited=(
        given_back_and_edited,
        [1, 0, 0],
        ["update db", "update web"],
        ["monitor/no-port", *["managed/given-back"] * 2],
    ),
)
def test_a_change(diff, change, counts, objects, findings):  # noqa: F811
    change()
    _, found, report = diff("-s", "dev")
    assert found == counts
    assert [f"{e['action']} {e['object']['name']}" for e in report["objects"]] == objects
    assert {each["role"] for each in report["objects"]} <= {"managed"}
    assert [each["check"] for each in report["findings"]] == findings


def test_taking_over_changes_no_target_and_creates_nothing(diff):  # noqa: F811
    configure(sources=[APPS, {"path": "monitors"}])
    commit()
    configure(sources=[APPS, MANAGED])
    code, counts, report = diff("-s", "dev")
    assert (code, counts) == (0, [0, 0, 0])
    assert [[e["after"] for e in each["fields"]] for each in report["objects"]] == [
        ["shop.dev"]
    ] * 2
    assert [(each["action"], each["role"]) for each in report["objects"]] == [
        ("update", "managed")
    ] * 2


@rows(
    "content, allow_empty",
    nothing=(b"", False),
    a_line_feed=(b"\n", False),
    a_byte_order_mark=(b"\xef\xbb\xbf\r\n", False),
    as_powershell_leaves_it=("\r\n".encode("utf-16"), False),
    in_a_folder_that_may_be_empty=(b"", True),
)
def test_an_emptied_file_deletes_nothing(diff, content, allow_empty):  # noqa: F811
    configure(sources=[APPS, MANAGED | {"allowEmpty": allow_empty}])
    Path("monitors/web.yaml").write_bytes(content)
    _, counts, report = diff("-s", "dev")
    assert (counts, report["objects"]) == ([0, 0, 0], [])
    assert "managed/not-deleted" in [each["check"] for each in report["findings"]]


def test_a_source_that_is_one_file_may_be_emptied(diff):  # noqa: F811
    configure(sources=[APPS, {"path": "monitors/web.yaml", "manage": True, "allowEmpty": True}])
    commit()
    Path("monitors/web.yaml").write_text("")
    _, counts, report = diff("-s", "dev")
    assert (counts, [each["action"] for each in report["objects"]]) == ([1, 0, 0], ["delete"])
