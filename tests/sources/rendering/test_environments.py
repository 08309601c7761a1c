import os

from tests.builders import as_yaml, prometheus, rows
from tests.sources.rendering.changes import APP, BASE, CHART, under

BROKEN_APP = APP.replace("- port: metrics", "- port: <<metrics|other>>")
OVERLAYS = under("base", BASE) | {
    f"overlays/{name}/kustomization.yaml": "namespace: shop\nresources: [../../base]\n"
    for name in ("dev", "prod")
}
NO_PODS = "namespace: shop\nresources: [../../base]\nreplicas: [{name: web, count: <<1|0>>}]"


@rows(
    ("files", "expected"),
    one_overlay=({"overlays/dev/kustomization.yaml": NO_PODS}, {"overlays/dev": 1}),
    their_base=({"base/app.yaml": BROKEN_APP}, {"overlays/prod": 1, "overlays/dev": 1}),
    a_deleted_overlay=(
        {"overlays/dev/kustomization.yaml": "((resources: [../../base]|))"},
        {"overlays/dev": 1},
    ),
    a_renamed_overlay=(
        {
            "overlays/dev/kustomization.yaml": "((resources: [../../base]|))",
            "overlays/lab/kustomization.yaml": "((|resources: [../../base]))",
        },
        {"overlays/lab": 0},
    ),
    what_all_share=(
        {
            "monitoring/server.yaml": as_yaml(prometheus()).replace(
                "serviceMonitorSelector: {}", "((serviceMonitorSelector: {}|))"
            )
        },
        {"overlays/prod": 1, "overlays/dev": 1},
    ),
    a_charts_values_for_one=(
        under("chart", CHART) | {"chart/values-dev.yaml": "replicas: ((1|0))"},
        {"dev": 1, "chart": 0},
    ),
    nothing_that_is_deployed=({"README.md": "((a|b))"}, {}),
)
def test_each_environment_that_a_change_touches_is_reviewed(repo, files, expected):
    repo.change(OVERLAYS | files)
    reviewed = repo.diff().get("environments", ())
    assert {each["name"]: len(each["targets"]["removed"]) for each in reviewed} == expected


def test_the_report_says_what_it_chose_from_any_folder(repo):
    repo.change(OVERLAYS | {"overlays/dev/kustomization.yaml": NO_PODS})
    os.chdir("base")
    out = repo.run("diff", "--base", "main")[1]
    assert out.startswith("scrapeplan overlays/dev: targets lost")
    assert "Entry points: -k overlays/dev. Not touched: overlays/prod." in out
    said = repo.run("targets")[2]
    assert said.startswith("Reading -k overlays/prod.\nAlso found, and not read: -k overlays/dev.")


def test_a_changed_file_that_nothing_reads_is_unknown(repo):
    repo.change(OVERLAYS | {"helmfile.yaml": "releases: ((a|b))", "tools/x.yaml": "a: ((1|2))"})
    assert repo.assert_unknown("no entry point")["unknown"][0]["file"] == "helmfile.yaml"


def test_a_file_that_was_already_unreadable_stops_nothing(repo):
    repo.change(
        {"k8s/app.yaml": BROKEN_APP, "k8s/old.yaml": "apiVersion: v1\nkind: Pod\nmetadata: ["}
    )
    repo.assert_loses(lost="default/web")


def test_an_empty_repository(repo):
    code, _, said = repo.run("check")
    assert (code, "There is nothing to read" in said) == (2, True)
