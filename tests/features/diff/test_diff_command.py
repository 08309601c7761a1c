import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.builders import (
    as_yaml,
    deployment,
    manifest,
    monitor_spec,
    rows,
    scrapeplan,
    service_monitor,
)
from tests.features.diff.comparing import ASK, rules

SPEC = monitor_spec(endpoints=[{"port": "metrics"}])
RENAMED = deployment(ports={"http-metrics": 9102})


def git(*arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit():
    git("add", "--all")
    git("commit", "--message", "Change")


def write(path, *objects):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(as_yaml(*objects))


def configure(stack="dev", **settings):
    settings = {"sources": [{"path": "apps"}]} | settings
    config = {f"scrapeplan:{key}": value for key, value in settings.items()}
    Path(f"Pulumi.{stack}.yaml").write_text(yaml.safe_dump({"config": config}))


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """The current folder is a Pulumi project, one level below the repository's root."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-config"))
    (tmp_path / "repo/infra").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo/infra")
    git("init", "--initial-branch", "main", "..")
    write("Pulumi.yaml", {"name": "shop"})
    write("apps/deploy.yaml", deployment())
    write("apps/monitor.yaml", SPEC, rules(WebDown='up{job="web"} == 0'))
    configure()
    commit()


@pytest.fixture
def diff(capsys):
    def run(*arguments, base="main"):
        code, out, _ = scrapeplan(capsys, "diff", "--base", base, "-o", "json", *arguments)
        report = json.loads(out)
        counts = [len(report["targets"][key]) for key in ("removed", "added", "changed")]
        return code, counts, report

    return run


def test_a_renamed_port(capsys, tmp_path):
    write("apps/deploy.yaml", RENAMED)
    status, index = git("status", "--short"), Path("../.git/index").read_bytes()
    arguments = ("diff", "-s", "dev", "--base", "main", "--markdown-file", tmp_path / "out.md")
    code, out, err = scrapeplan(capsys, *arguments)
    assert (code, err) == (1, "")
    assert out.splitlines()[:8] == [
        "scrapeplan dev: blocked. Targets -1 +0 ~0; 1 alert goes blind; 1 new error; 1 new warning",
        "CAUSE    infra/apps/deploy.yaml:20",
        '         port "metrics" was renamed "http-metrics"',
        "  LOST   shop/web: :9102/metrics",
        "  BLIND  WebDown",
        '  ERROR  no port is named "metrics": the pod template has only http-metrics '
        "[intent/unknown-port]",
        "  Fix:   infra/apps/monitor.yaml:8: Use a name that exists, or the pod's port number.",
        "> Objects +0 ~0 -0. Not checked: RBAC, selection, rule targets",
    ]
    assert (tmp_path / "out.md").read_text() == scrapeplan(capsys, *arguments, "-o", "markdown")[1]
    annotations = scrapeplan(capsys, *arguments, "-o", "github")[1]
    assert "\n::warning file=infra/apps/deploy.yaml,line=20,title=Targets lost::" in annotations
    assert (Path("../.git/index").read_bytes(), git("status", "--short")) == (index, status)


def test_only_new_errors_fail(diff):
    write("apps/deploy.yaml", RENAMED)
    commit()
    write("apps/monitor.yaml", deployment("cart", ASK), SPEC)
    code, counts, report = diff("-f", "apps")
    assert (code, counts, report["findings"]) == (0, [0, 1, 0], [])
    assert [each["check"] for each in report["olderFindings"]] == ["intent/unknown-port"]
    assert diff("-f", "apps", "--exit-code")[0] == 3
    assert diff("-f", "apps", "--exit-code", "-n", "other")[0] == 0


def test_a_change_of_settings_is_a_cause(diff):
    configure(endpointDefaults={"interval": "1m"})
    assert diff("-s", "dev")[2]["targets"]["changed"][0]["causes"] == [
        {
            "message": 'the setting endpointDefaults.interval ("1m") was added',
            "file": "infra/Pulumi.dev.yaml",
            "line": 3,
        }
    ]


def test_a_deleted_path_and_a_new_one(diff):
    shutil.rmtree("apps")
    write("new/cart.yaml", deployment("cart", ASK))
    code, counts, report = diff("-f", "apps", "-f", "new")
    assert (code, counts) == (0, [1, 1, 0])
    assert report["targets"]["removed"][0]["causes"] == [
        {"message": "deployment/shop/web was deleted", "file": "infra/apps/deploy.yaml", "line": 1}
    ]


@rows(
    "source, keeps_folder, is_blocked",
    last_file_deleted=({}, False, True),
    only_a_placeholder_left=({}, True, True),
    allowed_but_no_folder=({"allowEmpty": True}, False, True),
    allowed=({"allowEmpty": True}, True, False),
)
def test_a_source_that_up_could_not_read_blocks(diff, source, keeps_folder, is_blocked):
    write("cart.yaml", deployment("cart", ASK))
    configure(sources=[{"path": "cart.yaml"}, {"path": "apps"} | source])
    commit()
    shutil.rmtree("apps")
    if keeps_folder:
        write("apps/.gitkeep")
    code, counts, report = diff("-s", "dev")
    assert (code, counts, report["blocked"]) == (int(is_blocked), [1, 0, 0], is_blocked)
    stop = "The source infra/apps is gone. Take it out of infra/Pulumi.dev.yaml"
    assert (report["stop"] or "").startswith(stop) == is_blocked


def test_a_branch_that_is_behind_loses_nothing(diff):
    fork = git("rev-parse", "HEAD").strip()
    write("apps/cart.yaml", deployment("cart", ASK))
    commit()
    git("switch", "--create", "old", fork)
    _, counts, report = diff("-s", "dev")
    assert (counts, report["verdict"]) == ([0, 0, 0], "no changes")


@rows(
    "fail_on, keeps_alert, code",
    by_default=("", True, 0),
    lost=("lost", False, 1),
    blind=("blind,unknown", True, 1),
    retired_with_its_alert=("blind,unknown", False, 0),
)
def test_fail_on(diff, fail_on, keeps_alert, code):
    write("apps/monitor.yaml", *[rules(WebDown='up{job="web"} == 0')] * keeps_alert, "# Retired.")
    assert diff("-f", "apps", "--fail-on", fail_on)[:2] == (code, [1, 0, 0])


RELEASE = manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "search", spec={"values": {"a": 1}})
CERTIFICATE = manifest("cert-manager.io/v1", "Certificate", "web", spec={"a": 1})
JOBS = manifest("v1", "Secret", "jobs", stringData={"jobs.yaml": "- job_name: a1"})


@rows(
    "file, content, expected",
    kustomization=(
        "kustomization.yaml",
        "namePrefix: a1",
        "this kustomization changed, and it was",
    ),
    values=("values.yaml", "port: 1", "this values file changed, and the chart that takes"),
    release=("release.yaml", RELEASE, "helmrelease/shop/search changed, and what it deploys"),
    scrape_jobs=("jobs.yaml", JOBS, "secret/shop/jobs changed, and the scrape jobs in it"),
    unrelated_object=("tls.yaml", CERTIFICATE, None),
    unrelated_file=("renovate.json", '{"a": 1}', None),
)
def test_a_changed_file_that_is_not_understood(diff, file, content, expected):
    path = Path("apps", file)
    write(path, content)
    commit()
    assert diff("-f", "apps")[2]["verdict"] == "no changes"
    path.write_text("2".join(path.read_text().rsplit("1", 1)))
    code, _, report = diff("-f", "apps", "--exit-code")
    found = [(each["file"], each["reason"][: len(expected)]) for each in report["unknown"]]
    assert (code, report["verdict"], found, diff("-f", "apps", "--fail-on", "unknown")[0]) == (
        (0, "incomplete", [(f"infra/{path}", expected)], 1)
        if expected
        else (0, "no changes", [], 0)
    )


def test_current_leaves_the_plan_out(diff):
    write("apps/cart.yaml", deployment("cart", ASK))
    commit()
    write("apps/cart.yaml", deployment("cart"))
    write("apps/new.yaml", deployment("new", ASK))
    _, counts, report = diff("-f", "apps", "--current")
    assert (counts, report["objects"]) == ([0, 0, 0], [])
    assert [each["object"]["name"] for each in report["unknown"]] == ["cart"]
    assert diff("-f", "apps")[1] == [1, 1, 0]


@rows("old, new", folders=("old", "new"), files=("old/app.yaml", "new/app.yaml"))
@pytest.mark.parametrize("is_absolute", [False, True])
def test_two_paths_are_compared(diff, tmp_path, old, new, is_absolute):
    root = tmp_path if is_absolute else Path()
    write(root / "old/app.yaml", deployment(annotations=ASK), deployment("cart", ASK), "values: 1")
    write(root / "new/app.yaml", deployment("cart", ASK), "values: 1")
    code, counts, report = diff("-f", root / new, base=root / old)
    assert (code, counts, report["unknown"]) == (0, [1, 0, 0], [])
    assert report["targets"]["removed"][0]["causes"][0]["file"].endswith("old/app.yaml")


def test_a_new_stack(diff):
    configure("prod")
    assert diff("-s", "prod")[:2] == (0, [0, 1, 0])


def test_a_folder_as_the_base(diff, tmp_path):
    shutil.copytree(".", tmp_path / "old")
    write("apps/deploy.yaml", RENAMED)
    assert diff("-s", "dev", base=tmp_path / "old") == diff("-s", "dev")


def test_links_export_ignore_and_submodules_are_followed(diff, tmp_path):
    git("clone", "..", tmp_path / "inner")
    git("submodule", "add", tmp_path / "inner", "vendor")
    Path("link").symlink_to("vendor/infra/apps")
    Path(".gitattributes").write_text("* export-ignore\n")
    commit()
    write("vendor/infra/apps/deploy.yaml", RENAMED)
    assert diff("-f", "link")[:2] == (1, [1, 0, 0])


@rows("broken", yaml="a: [", spec=monitor_spec(endpoints=7))
def test_a_broken_base_does_not_stop_its_repair(diff, broken):
    write("apps/monitor.yaml", broken)
    commit()
    write("apps/monitor.yaml", SPEC)
    code, counts, report = diff("-s", "dev")
    assert (code, counts) == (0, [0, 1, 0])
    (unknown,) = report["unknown"]
    assert unknown["reason"].startswith("the base cannot be used")
    assert ": infra/apps/monitor.yaml:" in unknown["reason"]


def test_offline_does_not_blame_what_only_the_cluster_has(diff):
    configure(sources=[{"cluster": True}, {"path": "apps"}])
    commit()
    write("apps/new.yaml", monitor_spec("live"), service_monitor("live"))
    code, _, report = diff("-s", "dev", "--offline")
    assert (code, report["findings"]) == (0, [])
    assert report["notes"][0].endswith("matches monitor/shop/live, servicemonitor/shop/live.")
    write("apps/deploy.yaml", RENAMED)
    assert diff("-s", "dev", "--offline")[:2] == (1, [1, 0, 0])


def test_offline_blames_a_spec_that_matched_in_the_base(diff):
    configure(sources=[{"cluster": True}, {"path": "apps"}])
    write("apps/live.yaml", monitor_spec("live"))
    commit()
    write("apps/monitor.yaml", monitor_spec(workloads=["deployment/wbe"]))
    _, counts, report = diff("-s", "dev", "--offline")
    found = [(each["check"], each["object"]["name"]) for each in report["findings"]]
    assert (counts, found, report["olderFindings"]) == ([1, 0, 0], [("spec/no-match", "web")], [])


def test_a_run_that_stops_still_writes_the_comment(capsys):
    write("apps/monitor.yaml", monitor_spec(endpoints=7))
    code, out, err = scrapeplan(capsys, "diff", "-s", "dev", "--base", "main", "-o", "markdown")
    assert (code, out.splitlines()[0]) == (2, "### scrapeplan dev: blocked")
    assert err.removeprefix("error: ") in out


def test_a_shallow_clone_is_explained(capsys, tmp_path, monkeypatch):
    write("apps/deploy.yaml", RENAMED)
    commit()
    git("clone", "--depth=1", (tmp_path / "repo").as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow/infra")
    code, _, err = scrapeplan(capsys, "diff", "-s", "dev", "--base", "HEAD~1")
    assert (code, "which is shallow" in err, "fetch-depth: 0" in err) == (2, True, True)


@rows(
    "arguments, words",
    no_base=("-s dev", "nothing to compare with"),
    unknown_ref=("-s dev --base nope", '"nope" is neither a folder nor a commit. Check'),
    other_default_branch=("-s dev --base master", 'Did you mean "main"?'),
    ref_like_a_flag=("-s dev --base=--all", '"--all" is neither a folder nor a commit'),
    in_neither_tree=("-f typo --base main", "typo: cannot be read"),
    only_stdin=("-f - --base main", "there is nothing to compare"),
    only_the_cluster=("--base main --cluster", "deployed to that cluster. Add -f PATH, -k DIR"),
    offline_cluster=("-s dev --offline --cluster", "contradict each other"),
    fail_on=("-s dev --base main --fail-on lots", '"lots" is not known. Did you mean "lost"'),
    current_alone=("-s dev --cluster --current", "Give --base too"),
    unwritable=("-s dev --base main --markdown-file no/out.md", "no/out.md cannot be written"),
)
def test_unusable_arguments(capsys, arguments, words):
    code, _, err = scrapeplan(capsys, "diff", *arguments.split())
    assert (code, words in err) == (2, True), err
