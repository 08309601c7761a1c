"""Both sides of a Release. tests/e2e/test_pulumi_releases.py has the provider make the inputs."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.sources import trees
from scrapeplan.sources.pulumi import history, releases
from scrapeplan.sources.pulumi.records import RELEASE_TYPE, Program, StackResource
from scrapeplan.sources.rendering.session import Session
from tests.builders import rows
from tests.sources.rendering.changes import CHART, git, under, write
from tests.sources.rendering.conftest import host, repo  # noqa: F401

EXTRAS = {
    "crds/a.yaml": "apiVersion: v1\nkind: CustomResourceDefinition\nmetadata: {name: a}",
    "templates/hook.yaml": "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n"
    "  annotations: {helm.sh/hook: post-install}",
}
EDITED = under("chart", CHART | {"values.yaml": CHART["values.yaml"].replace("/m", "/((|new-))m")})


def release(modified=None, **inputs):
    inputs = {"name": "web", "namespace": "shop", "chart": "./chart"} | inputs
    urn = f"urn:pulumi:prod::a::{RELEASE_TYPE}::web"
    return StackResource(urn, RELEASE_TYPE, inputs, modified=modified)


def sides(old, new, base="main"):
    """Returns each side as its monitor's path and the reasons why it is not rendered."""
    program = Program(Path.cwd(), "prod")
    with trees.base("main") as tree:
        both = releases.render(Session(), program, old, new, tree if base else None)
    return [
        [obj.body["spec"]["podMetricsEndpoints"][0]["path"] for obj in side.objects[1:]]
        + [str(part.error) for part in side.unrendered]
        for side in both
    ]


def monitor(**values):
    return {"monitor": values}


OWN = monitor(path="/own")
DEPENDS = "the preview does not know the value of monitor.{}, and podmonitor/shop/web depends on it"


@rows(
    "new, after",
    other_values=(release(values=monitor(enabled=False)), []),
    values_that_are_dropped=(release(values={"replicas": 2}), ["/metrics"]),
    reused_values=(release(values={"replicas": 2}, reuseValues=True), ["/own"]),
    no_values_at_all=(release(), ["/own"]),
    no_values_and_a_reset=(release(resetValues=True), ["/metrics"]),
    an_unknown_value_that_does_not_matter=(release(values=OWN | {"host": UNKNOWN}), ["/own"]),
    an_unknown_switch=(release(values=monitor(enabled=UNKNOWN)), [DEPENDS.format("enabled")]),
    an_unknown_mapping=(
        release(values={"monitor": UNKNOWN}),
        ["the preview does not know the value of monitor, which the chart needs"],
    ),
    unknown_values=(release(values=UNKNOWN), ["the preview does not know its values"]),
    an_unknown_provider=(replace(release(), inputs={"chart": "./chart", "values": OWN}), ["/own"]),
    an_unknown_provider_and_a_values_file=(
        release(valueYamlFiles=[{"path": "values.yaml"}]),
        ["the preview knows neither its provider nor its values files"],
    ),
    a_post_renderer=(
        release(postrender="./patch.sh"),
        ["its `postrender` program may change any object, and is not run"],
    ),
)
def test_the_preview(repo, new, after):  # noqa: F811
    repo.change(under("chart", CHART))
    assert sides(release(values=OWN), new) == [["/own"], after]


@rows(
    "inputs, kinds",
    by_default=({}, ["CustomResourceDefinition", "Deployment", "Pod", "PodMonitor"]),
    with_neither=({"skipCrds": True, "disableWebhooks": True}, ["Deployment", "PodMonitor"]),
)
def test_crds_and_hooks(repo, inputs, kinds):  # noqa: F811
    repo.change(under("chart", CHART | EXTRAS))
    _, after = releases.render(Session(), Program(Path.cwd(), "a"), None, release(**inputs), None)
    assert sorted(obj.ref.kind for obj in after.objects) == kinds


@pytest.mark.parametrize("is_oci", [False, True])
def test_each_side_has_its_version_of_a_remote_chart(repo, host, is_oci):  # noqa: F811
    repo.change({})
    host.publish(CHART)
    host.publish(CHART | {"values.yaml": CHART["values.yaml"].replace("/m", "/new-m")}, "2.0.0")
    chart = {"chart": "web", "repositoryOpts": {"repo": f"http://{host.address}"}}
    chart = {"chart": f"oci://{host.address}/web"} if is_oci else chart
    old, new = (release(version=version, **chart) for version in ("1.0.0", "2.0.0"))
    assert sides(old, new) == [["/metrics"], ["/new-metrics"]]


@pytest.mark.parametrize("path", ["./chart", "/home/runner/work/fleet/chart"])
def test_a_local_chart_is_deployed_as_the_base_has_it(repo, path):  # noqa: F811
    repo.change(EDITED)
    assert sides(release(chart=path), release()) == [["/metrics"], ["/new-metrics"]]


@rows(
    "commit, is_dirty, is_edited_since, path, is_certain",
    from_a_commit=("HEAD", False, True, "/metrics", True),
    from_this_working_tree=("HEAD", True, False, "/new-metrics", True),
    from_this_working_tree_as_it_was=("HEAD", True, True, "/metrics", False),
    from_another_working_tree=("HEAD^", True, False, "/metrics", False),
    from_a_commit_that_is_not_here=("0" * 40, False, False, "/new-metrics", False),
    from_outside_git=(None, False, False, "/new-metrics", True),
    from_outside_git_as_it_was=(None, False, True, "/new-metrics", False),
)
def test_with_no_base_the_history_names_the_deployed_chart(
    repo,  # noqa: F811
    monkeypatch,
    commit,
    is_dirty,
    is_edited_since,
    path,
    is_certain,
):
    repo.change(EDITED)
    write({"README.md": "later"})
    git("add", "README.md")
    git("commit", "--message", "Later")
    commit = commit and git("rev-parse", commit).decode().strip()
    update = history.Update("update", True, commit, False, "", is_dirty)
    monkeypatch.setattr(history, "update_at", lambda *_: update)
    deployed = datetime.now(UTC) + timedelta(hours=-1 if is_edited_since else 1)
    before, _ = sides(release(modified=deployed), release(), base=None)
    assert (before[0], ["Give --base" in doubt for doubt in before[1:]]) == (
        path,
        [] if is_certain else [True],
    )
