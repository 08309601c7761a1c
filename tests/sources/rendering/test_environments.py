import os

from tests.builders import as_yaml, deployment, prometheus, rows, service, service_monitor
from tests.sources.rendering.changes import APP, BASE, CHART, place, under
from tests.sources.rendering.test_argocd import of_path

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


def test_a_monitor_that_nobody_applies_hides_no_loss(repo):
    annotated = deployment(
        annotations={"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
    )
    files = {
        "kustomization.yaml": "resources: [app.yaml<<, monitor.yaml|>>]",
        "app.yaml": as_yaml(annotated, service()),
        "monitor.yaml": as_yaml(service_monitor()),
    }
    repo.change(under("shop", files))
    repo.assert_loses()
    assert repo.diff("-k", "shop")["targets"]["removed"] == []


def test_a_deleted_application_is_the_cause_and_not_its_template(repo):
    files = {
        "argocd/web.yaml": f"(({of_path('chart')}|))",
        "argocd/cart.yaml": of_path("chart", name="cart"),
    }
    repo.change(under("chart", CHART) | files)
    (lost,) = repo.diff()["targets"]["removed"]
    assert {place(each) for each in lost["causes"]} == {"argocd/web.yaml:1"}
