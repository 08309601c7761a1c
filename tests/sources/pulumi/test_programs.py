"""Pulumi programs as sources, on what the real Pulumi printed for each edit in shop.py."""

import base64
import json
import re
import threading
from pathlib import Path

import pytest

from tests.builders import (
    as_yaml,
    deployment,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.sources.pulumi import replay, shop

SHOP = ("--pulumi", "shop", "--pulumi-stack", "prod")
BOTH = (*SHOP, "--pulumi", "monitoring")
FLEET = ("--pulumi", "fleet")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs scrapeplan in the repository after an edit, and checks that no secret comes out."""
    (tmp_path / "repository").mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    for name in ("GITHUB_EVENT_PATH", "CI_MERGE_REQUEST_PROJECT_ID"):
        monkeypatch.delenv(name, raising=False)

    def run(edit, *arguments):
        monkeypatch.setenv("PATH", replay.set_up(tmp_path, *filter(None, [edit]))["PATH"])
        code, out, err = scrapeplan(capsys, *arguments)
        for secret in shop.SECRETS:
            assert secret not in out + err
            assert base64.b64encode(secret.encode()).decode() not in out + err
        # A generated name differs in each recording.
        return code, *(re.sub(r"-[0-9a-f]{8}\b", "", text) for text in (out, err))

    yield run
    # A run that fails leaves commands waiting, which would start with the next test's PATH.
    for thread in threading.enumerate():
        if thread.name == "pulumi":
            thread.join()


def outcome(text):
    """Returns the verdicts of a text report, and its causes, lost targets and unknowns."""
    return re.findall(r"(?m)^scrapeplan ?(.*?)\.", text), [
        " ".join(line.split())
        for line in text.splitlines()
        if line.lstrip().startswith(("CAUSE", "LOST", "GAINED", "CHANGED", "UNKNOWN"))
    ]


def calls():
    path = Path("../bin/calls")
    return sorted(path.read_text().splitlines()) if path.exists() else []


@rows(
    ("edit", "written", "lost"),
    beside_a_secret=("renamed_port", '"telemetry"', "web: :9102"),
    service_of_another_stack=("renamed_service_port", '"scrape"', "web: :9102"),
    constant=("constant", "CACHE_PORT =", "cache: :9121"),
    argument_of_a_library=("library_argument", '"amqp"', "queue: :9121"),
    value_of_a_chart=("chart_value", '"manage"', "search: :9200"),
    yaml_program=("yaml_port", "pushed", "gateway: :9091"),
    child_of_a_config_group=("yaml_monitor", "port: http", "web: :9102"),
    patch_of_another_stack=("patch", "never", "web: :9102"),
)
def test_a_lost_target_is_blamed_on_its_line(run, edit, written, lost):
    code, out, _ = run(edit, "diff", *BOTH)
    line = shop.line(Path(), shop.EDITS[edit][0], written)
    assert outcome(out) == ([": blocked"], [f"CAUSE {line}", f"LOST shop/{lost}/metrics"])
    assert code == 1


@pytest.mark.parametrize(
    "edit",
    [None, "harmless", "yaml_harmless", "retained", "aliased", "replaced", "unknown_beside_ports"],
)
def test_a_harmless_edit_is_green(run, edit):
    code, out, _ = run(edit, "diff", *BOTH, "--fail-on=lost,unknown")
    assert (code, outcome(out)) == (0, ([": no changes"], []))


@rows(
    ("edit", "written", "reason"),
    port=(
        "unknown_port",
        '"name": revision',
        "deployment/shop/web is not judged: spec.template.spec.containers[0].ports[1].name is not "
        "known until `pulumi up`",
    ),
    label_that_is_selected_on=(
        "unknown_selected_label",
        '"build": revision',
        "deployment/shop/web is not judged: spec.template.metadata.labels.build is not known "
        "until `pulumi up`",
    ),
    whole_spec=(
        "unknown_spec",
        "spec=revision",
        "service/shop/web is not judged: spec is not known until `pulumi up`",
    ),
    chart_with_no_children=(
        "unknown_chart_value",
        "v4.Chart(",
        "the Chart search is not known: the preview has no objects for it, as when an input is "
        "unknown",
    ),
    flag_beside_a_secret=(
        "metrics_flag",
        "--serve-metrics",
        "spec.template.spec.containers[0].args[1] of deployment/shop/web changed, and it may "
        "change how deployment/shop/web serves its metrics",
    ),
)
def test_what_scraping_depends_on_is_unknown_and_not_lost(run, edit, written, reason):
    _, out, _ = run(edit, "diff", *BOTH)
    line = shop.line(Path(), "shop", written)
    assert outcome(out) == ([": incomplete"], [f"UNKNOWN {line}: {reason}"])


def test_a_resource_in_a_skipped_apply_is_not_deleted(run):
    _, out, _ = run("skipped_apply", "diff", *FLEET, "--pulumi-provider", "west")
    assert outcome(out) == (
        [": incomplete"],
        [
            f"UNKNOWN {shop.line(Path(), 'fleet', 'CustomResource(')}: the PodMonitor west is not "
            "known: it is declared in an `apply`, which a preview skips if a value is unknown"
        ],
    )


@rows(
    ("edit", "verdict", "written", "suffix", "lost"),
    deleted=("deleted", "targets lost", "CustomResource(", " in the base", "cache: :9121"),
    new_urn_with_no_alias=("new_urn", "blocked", "CustomResource(", " in the base", "cache: :9121"),
    to_an_older_resource=(
        *("handed_over", "blocked", "CustomResource("),
        *(" in the base", "cache: :9121"),
    ),
    dropped_by_a_chart=("chart_drops_monitor", "targets lost", "v4.Chart(", "", "search: :9200"),
)
def test_a_deleted_monitor_loses_its_target(run, edit, verdict, written, suffix, lost):
    _, out, _ = run(edit, "diff", *BOTH)
    cause = f"CAUSE {shop.line(Path(), 'shop', written)}{suffix}"
    assert outcome(out) == ([f": {verdict}"], [cause, f"LOST shop/{lost}/metrics"])


@rows(
    ("edit", "verdict"),
    created_first=("replaced_in_place", "incomplete"),
    deleted_first=("deleted_before_replaced", "changes"),
)
def test_a_replacement_under_the_same_name(run, edit, verdict):
    _, out, _ = run(edit, "diff", *BOTH)
    assert outcome(out)[0] == [f": {verdict}"]


def test_each_cluster_is_an_environment(run):
    _, out, _ = run("one_cluster", "diff", *FLEET)
    cause = f"CAUSE {shop.line(Path(), 'fleet', 'host')}"
    assert outcome(out) == (
        ["west: blocked", "east: no changes"],
        [cause, "LOST west/agent: :9100/metrics"],
    )


@rows(
    ("arguments", "objects"),
    two_stacks=(BOTH, ["cache", "gateway", "queue", "search", "web"]),
    first_cluster=(FLEET, ["east/agent"]),
    chosen_cluster=((*FLEET, "--pulumi-provider", "west"), ["west/agent"]),
)
def test_targets_reads_the_preview(run, arguments, objects):
    _, out, _ = run(None, "targets", *arguments, "-o", "wide")
    assert re.findall(r"(?m)^deployment/(?:shop/)?(\S+)", out) == objects


def test_providers_of_one_name_can_be_two_clusters(run, capsys):
    run(None, "targets", *FLEET)
    for recording in Path("../bin").glob("fleet-*.out"):
        recording.write_text(
            re.sub(r"kubernetes::west", "kubernetes::x::east", recording.read_text())
        )
    _, out, _ = scrapeplan(capsys, "diff", *FLEET)
    assert outcome(out)[0] == ["east: no changes", "east #2: no changes"]


def test_a_cluster_that_is_not_read_is_named(run):
    _, _, err = run(None, "check", *FLEET)
    assert "the cluster of east is read, not that of west. See --pulumi-provider." in err


def test_check_and_explain_read_the_preview(run):
    code, out, _ = run("renamed_port", "check", *BOTH, "-o", "json")
    assert (code, [finding["check"] for finding in json.loads(out)["findings"]]) == (
        1,
        ["monitor/no-port"],
    )
    assert run("renamed_port", "explain", "smon/shop/web", *BOTH)[0] == 1
    assert run(None, "explain", "smon/shop/web", *BOTH)[0] == 0


def test_a_patch_whose_object_is_not_read_is_unknown_and_no_error(run):
    assert run(None, "check", "--pulumi", "monitoring")[0] == 0
    _, out, _ = run("patch", "diff", "--pulumi", "monitoring")
    assert outcome(out)[1] == [
        f"UNKNOWN {shop.line(Path(), 'monitoring', 'mark:')}: service/shop/web is patched, and no "
        "source has it. Give its source, or --cluster"
    ]


def test_github_annotates_the_line_of_the_program(run):
    _, out, _ = run("renamed_port", "diff", *BOTH, "-o", "github")
    file, line = shop.line(Path(), "shop", "telemetry").split(":")
    assert re.search(rf"(?m)^::\w+ file={file},line={line},.*was renamed", out)


def test_a_monitor_in_a_file_is_judged_against_a_program(run):
    monitor = service_monitor(endpoints=[{"port": "prom"}])
    Path("files.yaml").write_text(as_yaml(monitor, prometheus(podMonitorSelector=None)))
    _, out, _ = run("renamed_service_port", "diff", "-f", "files.yaml", *SHOP)
    cause = f"CAUSE {shop.line(Path(), 'shop', 'scrape')}"
    assert outcome(out)[1] == [cause, "LOST shop/web: :9102/metrics"]


@rows(
    ("edit", "port", "verdict"),
    only_the_program=("renamed_service_port", "prom", ": blocked"),
    only_the_file=(None, "scrape", ": blocked"),
    both=("renamed_service_port", "scrape", ": changes"),
)
def test_files_have_their_base_and_programs_their_state(run, edit, port, verdict):
    Path("../old").mkdir()
    for file, name in (("../old/files.yaml", "prom"), ("files.yaml", port)):
        Path(file).write_text(as_yaml(service_monitor(endpoints=[{"port": name}])))
    _, out, _ = run(edit, "diff", "--base", "../old", "-f", "files.yaml", *SHOP)
    assert outcome(out)[0] == [verdict]


def test_a_patch_applies_to_an_object_in_a_later_file(run):
    ports = [{"name": "prom", "port": 9102}]
    Path("web.yaml").write_text(as_yaml(deployment(), service(ports=ports)))
    _, out, _ = run("patch", "diff", "--pulumi", "monitoring", "-f", "web.yaml")
    cause = f"CAUSE {shop.line(Path(), 'monitoring', 'never')}"
    assert outcome(out)[1] == [cause, "LOST shop/web: :9102/metrics"]


def test_each_program_is_previewed_once_and_only_read(run):
    run("renamed_port", "diff", *BOTH)
    commands = [
        "config --json --show-secrets",
        "preview --json --show-sames --refresh=false --show-secrets --save-plan=/dev/stdout",
        "stack export --show-secrets",
        "stack history --json --show-secrets --page-size=10",
    ]
    assert calls() == [
        f"{program} {command}{stack} --non-interactive --color=never"
        for program, stack in (("monitoring", ""), ("shop", " --stack=prod"))
        for command in commands
    ]


def test_a_failing_preview_gives_its_message(run):
    code, _, err = run("failing", "diff", *BOTH)
    assert code == 4
    assert err.startswith(f"error: `pulumi preview` failed for {' '.join(SHOP)}:\n")
    assert err.endswith("ValueError: [secret]\n")


def test_an_untrusted_change_runs_no_program(run):
    code, out, _ = run("renamed_port", "diff", *SHOP, "--untrusted", "--fail-on=unknown")
    assert (code, calls()) == (1, [])
    assert outcome(out) == (
        [": incomplete"],
        [
            "UNKNOWN shop/Pulumi.yaml: what this program deploys is unknown, since none is run for "
            "an untrusted change"
        ],
    )


@rows(
    ("arguments", "message"),
    no_project=(("--pulumi", "chart"), "--pulumi: chart has no Pulumi.yaml."),
    stack_first=(("--pulumi-stack", "prod", *FLEET), "--pulumi-stack belongs to a program."),
    two_stacks=((*SHOP, "--pulumi-stack", "dev"), "--pulumi-stack is given twice for one program."),
    empty_stack=((*FLEET, "--pulumi-stack", ""), "--pulumi-stack is empty."),
    other_cluster=((*FLEET, "--cluster"), "--cluster would read another API server than"),
    no_provider=((*FLEET, "--pulumi-provider", "wset"), 'Did you mean "west"?'),
)
def test_bad_flags_are_refused(run, arguments, message):
    code, _, err = run(None, "diff", *arguments)
    assert code == 2
    assert message in err
