import json
import os
import shutil

from sandbox import tools
from tests.builders import as_yaml, deployment, prometheus, rows, service, service_monitor
from tests.scrapers import of_azure
from tests.sources.rendering.changes import APP, BASE, CHART, UNNAME, place, under

OVERLAY = "namespace: shop\nresources: [../../base]\n"
PATCH = """
    apiVersion: monitoring.coreos.com/v1
    kind: ServiceMonitor
    metadata: {name: web}
    spec:
      endpoints:
        - port: <<metrics|other>>
"""
K = "overlays/prod/kustomization.yaml"


@rows(
    "files",
    a_resource={
        K: OVERLAY,
        "base/app.yaml": APP.replace("- port: metrics", "- port: <<metrics|x>>"),
    },
    a_patch_file={K: OVERLAY + "patches: [{path: p.yaml}]", "overlays/prod/p.yaml": PATCH},
    an_inline_patch={
        K: OVERLAY + f"patches:\n- target: {{kind: Service}}\n  patch: |\n    {UNNAME}"
    },
    an_inline_merge={K: OVERLAY + f"patchesStrategicMerge:\n- |{PATCH}"},
    a_new_patch={
        K: OVERLAY + "((|patches: [{path: p.yaml}]))",
        "overlays/prod/p.yaml": "((|apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n"
        "spec:\n))<<|  replicas: 0>>",
    },
    a_component={
        K: OVERLAY + "components: [../../off]",
        "off/kustomization.yaml": "kind: Component\nreplicas:\n- name: web\n  count: <<1|0>>",
    },
    a_builtin_transformer={
        K: OVERLAY + "transformers: [t.yaml]",
        "overlays/prod/t.yaml": "apiVersion: builtin\nkind: PatchTransformer\n"
        "metadata: {name: t}\npath: p.yaml",
        "overlays/prod/p.yaml": PATCH,
    },
    a_resource_taken_out={
        K: "namespace: shop\n<<|>>resources:\n((- ../../base\n|))- ns.yaml\n",
        "overlays/prod/ns.yaml": "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}",
    },
    one_of_two_edits={
        K: OVERLAY + "commonAnnotations: {team: ((a|b))}\nreplicas: [{name: web, count: <<2|0>>}]"
    },
    a_chart={
        K: "namespace: shop\nhelmGlobals: {chartHome: ../../charts}\nhelmCharts:\n- name: web\n"
        "  apiVersions: [monitoring.coreos.com/v1]\n"
        "  releaseName: web\n  valuesInline:\n    monitor: {enabled: <<true|false>>}",
        **under("charts/web", CHART),
    },
)
def test_a_loss_is_traced_to_its_line(repo, files):
    repo.change(under("base", BASE) | files)
    repo.assert_loses("-k", "overlays/prod")


def test_a_namesake_of_another_group_is_traced_to_its_own_line(repo):
    edited = of_azure(service_monitor(endpoints=[{"port": "<<metrics|other>>"}]))
    objects = as_yaml(deployment(), service(), service_monitor(), edited)
    repo.change({"app/kustomization.yaml": "resources: [app.yaml]", "app/app.yaml": objects})
    repo.assert_loses("-k", "app")


def test_an_overlay_that_moves_out_of_the_servers_sight(repo):
    sight = {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}
    server = as_yaml(prometheus(serviceMonitorNamespaceSelector=sight))
    moved = OVERLAY.replace("shop", "<<shop|store>>")
    repo.change(under("base", BASE) | {K: moved, "monitoring/server.yaml": server})
    repo.assert_loses()


def test_more_replicas_are_no_change(repo):
    patch = (
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: ((2|3))}"
    )
    files = {K: OVERLAY + "patches: [{path: p.yaml}]", "overlays/prod/p.yaml": patch}
    repo.change(under("base", BASE) | files)
    assert repo.diff()["verdict"] == "no changes"


def test_a_finding_names_the_patch_that_sets_the_field(repo):
    files = {K: OVERLAY + "patches: [{path: p.yaml}]", "overlays/prod/p.yaml": PATCH}
    repo.change(under("base", BASE) | files)
    (finding,) = json.loads(repo.run("check", "-k", "overlays/prod", "-o", "json")[1])["findings"]
    assert place(finding) == repo.edit
    file, line = repo.edit.split(":")
    assert f"file={file},line={line}," in repo.run("diff", "--base", "main", "-o", "github")[1]


@rows(
    ("text", "words"),
    a_missing_file=(
        "resources: [../../base<<|, gone.yaml>>]",
        "no file or folder overlays/prod/gone",
    ),
    a_cycle=("resources: [../../base<<|, .>>]", "cycle: overlays/prod -> overlays/prod"),
    an_unknown_field=("resources: [../../base]\n<<|namespac: x>>", 'unknown field "namespac"'),
)
def test_an_edit_that_breaks_the_build_blocks(repo, text, words):
    repo.change(under("base", BASE) | {K: text})
    repo.assert_unknown(words, verdict="blocked")
    assert repo.run("check", "-k", "overlays/prod")[0] == 2


def test_an_edit_that_mends_the_build_gains_nothing_for_certain(repo):
    repo.change(under("base", BASE) | {K: "resources: [../../base((, gone.yaml|))]"})
    assert repo.assert_unknown("in the base", "-k", "overlays/prod")["targets"]["added"] == []


def test_the_rest_is_judged_beside_a_remote_base(repo):
    text = """
        namespace: shop
        resources: [../../base, "https://git.example/other//x?ref=v1"]
        patches: [{patch: "{apiVersion: apps/v1, kind: Deployment, metadata: {name: theirs}}"}]
    """
    app = APP.replace("- port: metrics", "- port: <<metrics|x>>")
    repo.change(under("base", BASE) | {K: text, "base/app.yaml": app})
    assert "--no-fetch" in " ".join(repo.assert_loses("--no-fetch")["notes"])


def test_a_base_that_becomes_remote_is_unknown_and_not_lost(repo):
    repo.change(under("base", BASE) | {K: "resources:\n- <<../../base|https://git.example/o//x>>"})
    repo.assert_unknown("cannot be fetched")


def test_kubectl_stands_in_and_a_missing_program_is_explained(repo, monkeypatch, tmp_path):
    repo.change(under("base", BASE) | under("chart", CHART))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    with monkeypatch.context() as patch:
        patch.delenv("SCRAPEPLAN_CACHE")
        kubectl = tools.kubectl()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for flags, words in (
        (["-k", "base"], "install kustomize"),
        (["--helm", "chart"], "install helm"),
    ):
        code, _, said = repo.run("targets", *flags)
        assert (code, words in said) == (2, True)
    monkeypatch.setenv("PATH", f"{kubectl.parent}{os.pathsep}{tmp_path / 'bin'}")
    assert repo.targets("-k", "base") == ["default/web"]
