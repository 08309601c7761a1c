"""The real command on input past the limits, under a cap on memory and processor time."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import deployment, rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MIB = 2**20
DEEP = "[" * 200_000 + "]" * 200_000
ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 60)
)
TOO_LARGE = "larger than 512 MiB. Split it into several files."
TOO_DEEP = "nested more than 100 levels deep. Flatten it."
TOO_MANY = "aliases expand to more than 1,000,000 values. Use fewer aliases, or split the file."


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capped(*arguments, memory=256 * MIB, stdin=subprocess.DEVNULL):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [sys.executable, "-m", "scrapeplan", *arguments]
    done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, preexec_fn=cap)
    return done.returncode, done.stdout, done.stderr


@rows(
    ("arguments", "text", "expected"),
    deep_json=("-f Pulumi.a.yaml", '{"a":' * 200_000 + "1" + "}" * 200_000, f"1: {TOO_DEEP}"),
    deep_yaml=("-f Pulumi.a.yaml", "a:\n" + "- " * 200_000, f"2: {TOO_DEEP}"),
    alias_bomb_in_a_stack_file=("-s a", ALIASES, f"18: {TOO_MANY}"),
    merge_key_bomb_in_jobs=("-f . --scrape-config Pulumi.a.yaml", MERGES, f"18: {TOO_MANY}"),
)
def test_a_document_past_a_limit(arguments, text, expected):
    Path("Pulumi.yaml").write_text("name: shop\n")
    Path("Pulumi.a.yaml").write_text(text)
    assert capped("check", *arguments.split()) == (2, "", f"error: Pulumi.a.yaml:{expected}\n")


@rows(
    ("size", "expected"),
    past_the_limit=(512 * MIB + 1, f"huge.yaml: {TOO_LARGE}"),
    past_the_memory=(512 * MIB, "out of memory. Read less at once, or allow the run more."),
)
def test_a_huge_file(size, expected):
    with Path("huge.yaml").open("wb") as file:
        file.truncate(size)
    assert capped("check", "-f", "huge.yaml") == (2, "", f"error: {expected}\n")


def test_merging_many_mappings_stays_within_the_cap():
    Path("a.yaml").write_text(f"<<: [{','.join(f'{{k{i}: a}}' for i in range(80_000))}]\na: *b")
    fix = "Define the anchor earlier in the same document, or quote the value."
    expected = f"error: a.yaml:2: an alias has no anchor. {fix}\n"
    assert capped("check", "-f", "a.yaml") == (2, "", expected)


def test_endless_standard_input():
    with Path("/dev/zero").open("rb") as endless:
        result = capped("check", "-f", "-", memory=1024 * MIB, stdin=endless)
    assert result == (2, "", f"error: <stdin>: {TOO_LARGE}\n")


def test_an_annotation_past_a_limit_holds_its_own_workload_alone():
    values = {"deep": DEEP, "aliases": ALIASES, "merges": MERGES, "fine": "[{port: 9102}]"}
    objects = [deployment(name, {"scrapeplan/endpoints": text}) for name, text in values.items()]
    Path("apps.yaml").write_text(json.dumps(objects))
    code, out, _ = capped("check", "-f", "apps.yaml", "-o", "json")
    found = {each["object"]["name"]: each["message"] for each in json.loads(out)["findings"]}
    too_many = "scrapeplan/endpoints: aliases expand to more than 1,000,000 values"
    too_deep = "scrapeplan/endpoints: nested more than 100 levels deep"
    assert (code, found) == (1, {"aliases": too_many, "deep": too_deep, "merges": too_many})
