import os

from tests.builders import as_yaml, deployment, prometheus, rows, service, service_monitor
from tests.sources.rendering.argocd.test_applications import of_path
from tests.sources.rendering.changes import APP, BASE, CHART, place, under

BROKEN_APP = APP.replace("- port: metrics", "- port: <<metrics|other>>")
OVERLAYS = under("base", BASE) | {
    f"overlays/{name}/kustomization.yaml": "namespace: shop\nresources: [../../base]\n"
    for name in ("dev", "prod")
}
NO_PODS = "namespace: shop\nresources: [../../base]\nreplicas: [{name: web, count: <<1|0>>}]"
SERVER = {"monitoring/server.yaml": as_yaml(prometheus())}
SERVER_THAT_STOPS = {
    "monitoring/server.yaml": as_yaml(prometheus()).replace(
        "serviceMonitorSelector: {}", "((serviceMonitorSelector: {}|))"
    )
}


def overlay(folder, namespace, depth=2):
    text = f"namespace: {namespace}\nresources: [{'../' * depth}base]\n"
    return {f"{folder}/kustomization.yaml": text}


def moved(files, old, new):
    deleted = {name: f"(({text}|))" for name, text in files.items()}
    return deleted | {name.replace(old, new): f"((|{text}))" for name, text in files.items()}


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
    two_overlays_that_move_beside_what_all_share=(
        moved(overlay("overlays/eu", "eu"), "overlays/eu", "overlays/europe")
        | moved(overlay("overlays/us", "us"), "overlays/us", "overlays/america")
        | SERVER,
        {"overlays/america": 0, "overlays/europe": 0},
    ),
    an_overlay_that_moves_to_another_environment=(
        moved(overlay("envs/dev/cart", "cart", 3), "envs/dev/cart", "envs/prod/cart"),
        {"dev": 1, "prod": 0},
    ),
    an_overlay_that_moves_to_the_samples=(
        moved(overlay("apps/cart", "cart"), "apps/cart", "examples/cart"),
        {"overlays/prod": 1, "overlays/dev": 1, "examples/cart": 0},
    ),
    folders_that_the_settings_join=(
        overlay("east/cart", "cart")
        | overlay("west/pay", "pay")
        | SERVER_THAT_STOPS
        | {".scrapeplan.yaml": "environments: {east: [east, monitoring], west: [west]}"},
        {"east": 1},
    ),
    a_base_that_the_settings_name=(
        {"base/app.yaml": BROKEN_APP, ".scrapeplan.yaml": "environments: {lab: [base]}"},
        {"lab": 1, "overlays/prod": 1, "overlays/dev": 1},
    ),
    an_ignored_overlay=(
        {"base/app.yaml": BROKEN_APP, ".scrapeplan.yaml": "ignore: [overlays/dev]"},
        {"overlays/prod": 1},
    ),
    an_ignored_file_among_plain_ones=(
        {
            "monitoring/new.yaml": as_yaml(service("other")),
            ".scrapeplan.yaml": "ignore: [server.yaml]",
        }
        | SERVER_THAT_STOPS,
        {},
    ),
    what_all_share=(
        SERVER_THAT_STOPS,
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
    repo.change(OVERLAYS | {"helmfile.yaml": "releases: ((a|b))", "tools/x.md": "((a|b))"})
    assert repo.assert_unknown("no entry point")["unknown"][0]["file"] == "helmfile.yaml"


@rows(
    ("files", "unknown"),
    a_new_folder=({}, ["parked/monitor.yaml"]),
    a_folder_of_other_leftovers=(
        {"parked/old.yaml": as_yaml(service("old"))},
        ["parked/monitor.yaml"],
    ),
    the_folder_of_the_server=({"parked/server.yaml": as_yaml(prometheus())}, []),
    a_folder_that_the_settings_name=(
        {".scrapeplan.yaml": "environments: {main: [shop, parked]}"},
        [],
    ),
)
def test_a_monitor_that_moves_to_a_folder_that_may_not_be_deployed(repo, files, unknown):
    shop = {
        "shop/kustomization.yaml": "resources: [app.yaml((, monitor.yaml|))]",
        "shop/app.yaml": as_yaml(deployment(), service()),
    }
    monitor = moved({"shop/monitor.yaml": as_yaml(service_monitor())}, "shop/", "parked/")
    repo.change(shop | monitor | files)
    report = repo.diff()
    assert [entry["file"] for entry in report["unknown"]] == unknown
    assert report["targets"]["removed"] == []
    printed = repo.run("diff", "--base", "main")[1]
    assert ('environments: {"main": ["parked", "shop"]}' in printed) == bool(unknown)


def test_an_environment_whose_folder_does_not_exist_is_refused(repo):
    repo.change(OVERLAYS | {".scrapeplan.yaml": "environments: {prod: [overlays/production]}"})
    code, _, said = repo.run("diff", "--base", "main")
    assert (code, "environments.prod: there is no overlays/production" in said) == (2, True)


def test_an_environment_with_no_name_is_not_listed(repo):
    repo.change(BASE | {"README.md": "((a|b))"})
    assert "Not touched" not in repo.run("diff", "--base", "main")[1]


@rows(("flag",), plain_files=("-f",), gitops=("--gitops",))
def test_a_changed_file_that_a_named_folder_hides_is_unknown(repo, flag):
    hidden = {"k8s/.old/app.yaml": BROKEN_APP, "elsewhere/app.yaml": BROKEN_APP}
    repo.change({"k8s/app.yaml": APP, "k8s/README.md": "((a|b))"} | hidden)
    assert [entry["file"] for entry in repo.diff(flag, "k8s")["unknown"]] == ["k8s/.old/app.yaml"]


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
    repo.assert_loses("-k", "shop")


def test_a_deleted_application_is_the_cause_and_not_its_template(repo):
    files = {
        "argocd/web.yaml": f"(({of_path('chart')}|))",
        "argocd/cart.yaml": of_path("chart", name="cart"),
    }
    repo.change(under("chart", CHART) | files)
    (lost,) = repo.diff()["targets"]["removed"]
    assert {place(each) for each in lost["causes"]} == {"argocd/web.yaml:1"}
