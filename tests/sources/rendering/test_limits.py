"""What a stranger's pull request cannot make rendering do, and the `command` source."""

import json
from pathlib import Path

import yaml

from scrapeplan.sources.rendering import programs
from tests.builders import rows
from tests.sources.rendering import hosts
from tests.sources.rendering.changes import APP, BASE, CHART, under, write

BROKEN_APP = APP.replace("- port: metrics", "- port: <<metrics|other>>")
PLUGIN = """
    apiVersion: example.com/v1
    kind: Run
    metadata:
      name: run
      annotations: {config.kubernetes.io/function: "exec: {path: ./run.sh}"}
"""


def stack(*sources):
    config = yaml.safe_dump({"config": {"scrapeplan:sources": list(sources)}})
    return {"Pulumi.yaml": "name: shop", "Pulumi.dev.yaml": config}


@rows(
    ("text", "words"),
    a_resource=("resources: [../../outside.yaml]", "outside the repository"),
    in_capitals=("RESOURCES: [OUTSIDE]", "outside the repository"),
    a_link=("resources: [link.yaml]", "outside the repository"),
    a_generators_file=(
        "configMapGenerator: [{name: a, files: [a=OUTSIDE]}]",
        "outside the repository",
    ),
    gits_own_files=(
        "configMapGenerator: [{name: a, files: [../.git/config]}]",
        "outside the repository",
    ),
    a_builtin_plugins_file=(
        "transformers: ['{apiVersion: builtin, kind: PatchTransformer, "
        "metadata: {name: a}, path: OUTSIDE}']",
        "outside the repository",
    ),
    a_url=("patches: [{path: 'http://HOST/patch.yaml'}]", "the base does not name"),
    a_remote_resource=("resources: ['http://HOST/app.yaml']", "the base does not name"),
    a_repository_on_disk=("resources: ['file://OUTSIDE//k']", "its URL is not HTTP, SSH or git"),
    a_fetched_trees_folder=("resources: [../.git/fetched/a/b]", "outside the repository"),
    a_plugin=("generators: [plugin.yaml]", "Run is a Kustomize plugin"),
)
def test_a_kustomization_reaches_nothing_outside(repo, host, tmp_path, text, words):
    (tmp_path / "outside.yaml").write_text(APP)
    files = {
        "k/kustomization.yaml": text,
        "k/plugin.yaml": PLUGIN,
        "k/run.sh": f"#!/bin/sh\ntouch {tmp_path}/ran",
    }
    repo.change(files, OUTSIDE=str(tmp_path / "outside.yaml"), HOST=host.address)
    Path("k/run.sh").chmod(0o755)
    Path("k/link.yaml").symlink_to(tmp_path / "outside.yaml")
    _, out, said = repo.run("targets", "-k", "k", "--untrusted")
    assert words in said
    assert (out, host.requests, (tmp_path / "ran").exists()) == ("", [], False)


def test_a_chart_reaches_nothing_outside(repo, host, tmp_path):
    schema = json.dumps({"$ref": f"http://{host.address}/schema.json"})
    write(under("chart", CHART | {"values.schema.json": schema}))
    Path("chart/charts").mkdir()
    inner = {"Chart.yaml": CHART["Chart.yaml"].replace("web", "in"), "values.schema.json": schema}
    Path("chart/charts/in-1.0.0.tgz").write_bytes(hosts.packed(inner))
    assert (repo.targets("--helm", "chart"), host.requests) == (["default/release-name"], [])
    (tmp_path / "outside").write_text("x")
    Path("chart/link").symlink_to(tmp_path / "outside")
    assert "chart/link leads outside the repository" in repo.run("targets", "--helm", "chart")[2]


@rows("by", the_flag="flag", githubs_event="event")
def test_a_forks_job_fetches_only_from_hosts_that_the_base_names(
    repo, host, tmp_path, monkeypatch, by
):
    sides = {
        "head": {"repo": {"full_name": "them/fleet"}},
        "base": {"repo": {"full_name": "team/fleet"}},
    }
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": sides}))
    if by == "event":
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    with hosts.serving() as theirs:
        for each in (host, theirs):
            each.publish(CHART)
        url = f"http://<<{host.address}|{theirs.address}>>"
        text = "apiVersion: v2\nname: all\nversion: 1.0.0\ndependencies:\n"
        text += f"- name: web\n  version: 1.0.0\n  repository: {url}"
        repo.change({"all/Chart.yaml": text})
        repo.assert_unknown(
            f"the base does not name {theirs.address}", *["--untrusted"] * (by == "flag")
        )
        assert (bool(host.requests), theirs.requests) == (True, [])


def test_a_command_runs_only_where_it_is_allowed(repo, tmp_path):
    command = f"touch {tmp_path}/ran; cat app.txt"
    repo.change(stack({"command": command}) | {"app.txt": BROKEN_APP})
    repo.edit, edit = None, repo.edit
    repo.assert_unknown("only with --allow-commands", "-s", "dev")
    repo.assert_unknown("never run", "-s", "dev", "--allow-commands", "--untrusted")
    assert not (tmp_path / "ran").exists()
    repo.edit = edit
    repo.assert_loses("-s", "dev", "--allow-commands", lost="default/web")


@rows(
    ("command", "words"),
    time=("sleep 30", "did not finish"),
    output=("yes", "printed more than"),
    a_failure=("echo s3cr3t >&2; false", "the command failed"),
)
def test_a_program_is_stopped_at_its_limits(repo, monkeypatch, command, words):
    monkeypatch.setattr(programs, "MAX_SECONDS", 0.2 if "sleep" in command else 60)
    monkeypatch.setattr(programs, "MAX_OUTPUT_BYTES", 2**20)
    repo.change(stack({"command": ["sh", "run.sh"]}) | {"run.sh": command})
    said = repo.run("targets", "-s", "dev", "--allow-commands")[2]
    assert (words in said, "s3cr3t" in said) == (True, False)


def test_depth_is_limited(repo):
    write({f"k{i}/kustomization.yaml": f"resources: [../k{i + 1}]" for i in range(40)})
    assert "nested more than 30 deep" in repo.run("targets", "-k", "k0")[2]


def test_a_stacks_sources_are_compared_with_the_bases_own(repo):
    sources = stack(
        {"kustomize": "base"}, {"helm": "chart", "release": "cart", "values": ["v.yaml"]}
    )
    repo.change(
        sources | under("base", BASE) | under("chart", CHART) | {"v.yaml": "replicas: <<1|0>>"}
    )
    repo.assert_loses("-s", "dev", lost="default/cart")


def test_a_skipped_part_is_not_spoken_of(repo):
    files = under(
        "base", BASE | {"kustomization.yaml": "resources: [app.yaml, https://git.example/o]"}
    )
    repo.change(files | stack({"kustomize": "base"}))
    assert "not rendered" in repo.run("targets", "-s", "dev", "--no-fetch")[2]
    write(stack({"kustomize": "base", "skip": ["https://git.example/*"]}))
    assert "not rendered" not in repo.run("targets", "-s", "dev", "--no-fetch")[2]
