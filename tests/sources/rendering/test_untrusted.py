"""With --untrusted, no link and no path that a change controls leads out of the repository."""

import json
from pathlib import Path

import pytest
import yaml

from tests.builders import rows
from tests.sources.rendering.changes import APP, CHART, under, write

MARK = "tulip-marble"
GRAFANA = {"title": MARK, "panels": [{"targets": [{"expr": 'up{job="web"}'}]}]}


def stack(**settings):
    config = {f"scrapeplan:{key}": value for key, value in settings.items()}
    return {"Pulumi.yaml": "name: shop", "Pulumi.dev.yaml": yaml.safe_dump({"config": config})}


@pytest.fixture
def outside(repo):
    """Files beside the repository, each of which would put MARK into a report."""
    files = {
        "app.yaml": APP.replace("web", MARK),
        "kustomization.yaml": "resources: [app.yaml]",
        "jobs.txt": f"- {{job_name: {MARK}, static_configs: [{{targets: ['{MARK}:80']}}]}}",
        "values.txt": f"monitor: {{path: /{MARK}}}",
        "board.txt": json.dumps(GRAFANA),
        "stacks/Pulumi.dev.txt": f"config: {{'scrapeplan:{MARK}': 1}}",
    }
    write(under("../outside", files) | under("chart", CHART) | {"apps/web.yaml": APP})
    write({"../stacks/Pulumi.dev.yaml": files["stacks/Pulumi.dev.txt"]})


S = ("-s", "dev")
APPS = [{"path": "apps"}]


@rows(
    ("files", "links", "flags"),
    a_link_in_a_folder=({}, {"apps/more.yaml": "../../outside/app.yaml"}, ("-f", "apps")),
    a_link_to_a_folder=({}, {"apps/more": "../../outside"}, ("-f", "apps")),
    a_link_that_a_flag_names=({}, {"more": "../outside"}, ("-f", "more/app.yaml")),
    a_link_into_git=(
        {".git/a.yaml": APP.replace("web", MARK)},
        {"a.yaml": ".git/a.yaml"},
        ("-f", "a.yaml"),
    ),
    a_stacks_path=(stack(sources=[{"path": "../outside/app.yaml"}]), {}, S),
    a_stacks_path_past_a_link=(
        stack(sources=[{"path": "deep/../../outside/app.yaml"}]),
        {"deep": "chart/templates"},
        S,
    ),
    a_stacks_jobs=(stack(sources=APPS, scrapeConfigs=["../outside/jobs.txt"]), {}, S),
    a_link_to_jobs=(
        stack(sources=APPS, scrapeConfigs=["j.yaml"]),
        {"j.yaml": "../outside/jobs.txt"},
        S,
    ),
    a_link_to_a_stack_file=(
        {"Pulumi.yaml": "name: a"},
        {"Pulumi.dev.yaml": "../stacks/Pulumi.dev.yaml"},
        S,
    ),
    the_folder_of_stack_files=({"Pulumi.yaml": "{name: a, stackConfigDir: ../stacks}"}, {}, S),
    a_stacks_kustomization=(stack(sources=[{"kustomize": "../outside"}]), {}, S),
    a_stacks_gitops_folder=(stack(sources=[{"gitops": "../outside"}]), {}, S),
    a_stacks_values=(
        stack(sources=[{"helm": "chart", "values": ["../outside/values.txt"]}]),
        {},
        S,
    ),
)
def test_nothing_outside_is_read(repo, outside, files, links, flags):
    write(files)
    for name, target in links.items():
        Path(name).symlink_to(target)
    assert MARK in "".join(repo.run("targets", *flags)[1:])
    printed = "".join(repo.run("targets", "--untrusted", *flags)[1:])
    assert (MARK in printed, "outside the repository" in printed) == (False, True), printed


def test_a_link_to_a_dashboard_is_not_read(repo, outside):
    repo.change({"apps/web.yaml": APP.replace("- port: metrics", "- port: ((metrics|other))")})
    Path("board.json").symlink_to("../outside/board.txt")
    command = ("diff", "--base", "main", "-f", "apps", "--dashboards", "board.json")
    assert MARK in "".join(repo.run(*command)[1:])
    assert MARK not in "".join(repo.run(*command, "--untrusted")[1:])


def test_links_inside_the_repository_and_paths_on_the_command_line_are_read(repo, outside):
    Path("more").symlink_to("apps")
    found = repo.targets("--untrusted", "-f", "more", "-f", "../outside/app.yaml")
    assert found == [f"default/{MARK}", "default/web"]
