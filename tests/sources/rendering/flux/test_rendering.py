import shutil
from pathlib import Path

import pytest

from scrapeplan.sources.rendering.flux import envsubst
from scrapeplan.sources.rendering.records import RenderError
from tests.builders import ROOT, as_yaml, deployment, ingress, probe, rows, service, service_monitor
from tests.sources.rendering.changes import APP, BASE, CHART, UNNAME, URL, git, names, place, under

REPOS = ROOT.parent / "shared" / "repos"
needs_repos = pytest.mark.skipif(not REPOS.is_dir(), reason="../shared/repos is absent")
OURS = "{kind: GitRepository, name: flux-system, namespace: flux-system}"
OFF = "  values:\n    monitor:\n      enabled: <<true|false>>\n"
LOCKED = '"ENC[AES256_GCM,data:((a|a)),type:str]"'
TOP = "clusters/prod/apps.yaml"


def flux(kind, name, spec, namespace="flux-system"):
    group = {"Kustomization": "kustomize", "HelmRelease": "helm"}.get(kind, "source")
    return (
        f"---\napiVersion: {group}.toolkit.fluxcd.io/v1\nkind: {kind}\n"
        f"metadata: {{name: {name}, namespace: {namespace}}}\nspec:\n{spec}\n"
    )


def kustomization(more="", path="./apps", source=OURS, name="apps"):
    spec = f"  sourceRef: {source}\n  path: {path}\n  targetNamespace: shop\n{more}"
    return flux("Kustomization", name, spec)


def release(more="", chart=f"chart: {{spec: {{chart: ./charts/web, sourceRef: {OURS}}} }}"):
    return flux("HelmRelease", "web", f"  {chart}\n{more}", "shop")


def holder(kind, key, text, namespace="shop"):
    field = "stringData" if kind == "Secret" else "data"
    return (
        f"---\napiVersion: v1\nkind: {kind}\nmetadata: {{name: held, namespace: {namespace}}}\n"
        f"{field}:\n  {key}: {text}\n"
    )


PORT = {"apps/app.yaml": APP.replace("- port: metrics", "- port: ${PORT:=none}")}
BROKEN_APP = APP.replace("- port: metrics", "- port: <<metrics|other>>")


@rows(
    "files",
    no_kustomization_file={TOP: kustomization(), "apps/deep/app.yaml": BROKEN_APP},
    nested={
        TOP: kustomization(path="./tenants", name="tenants"),
        "tenants/shop.yaml": kustomization(),
        **under("apps/web", BASE | {"app.yaml": BROKEN_APP}),
    },
    patches={
        TOP: kustomization(
            f"  patches:\n  - target: {{kind: Service}}\n    patch: |\n      {UNNAME}"
        ),
        **under("apps", BASE),
    },
    components={
        TOP: kustomization("  components: [<<|../off>>]"),
        "off/kustomization.yaml": "kind: Component\nreplicas: [{name: web, count: 0}]",
        **under("apps", BASE),
    },
    substitute={TOP: kustomization("  postBuild:\n    substitute: {PORT: <<metrics|x>>}"), **PORT},
    substitute_from={
        TOP: kustomization("  postBuild: {substituteFrom: [{kind: ConfigMap, name: held}]}"),
        "clusters/prod/vars.yaml": holder("ConfigMap", "PORT", "<<metrics|x>>", "flux-system"),
        **PORT,
    },
    a_source_that_is_a_remote_of_ours={
        TOP: kustomization(source="{kind: GitRepository, name: fleet}")
        + flux("GitRepository", "fleet", f"  url: {URL}"),
        "apps/app.yaml": BROKEN_APP,
    },
    one_that_applies_itself={
        "clusters/prod/flux-system/gotk-sync.yaml": flux(
            "Kustomization", "flux-system", f"  sourceRef: {OURS}\n  path: ./clusters/prod"
        ),
        TOP: kustomization(),
        "apps/app.yaml": BROKEN_APP,
    },
    sourceignore={
        TOP: kustomization(),
        "apps/app.yaml": APP,
        "apps/.sourceignore": "<<x|app.yaml>>",
    },
    an_artifact_generator={
        TOP: kustomization(source="{kind: ExternalArtifact, name: shop}", path="./prod")
        + flux(
            "ArtifactGenerator",
            "all",
            "  sources: [{alias: repo, kind: GitRepository, name: flux-system}]\n"
            "  artifacts:\n  - name: shop\n    copy:\n"
            '    - {from: "@repo/apps/web/**", to: "@artifact/base/"}\n'
            '    - {from: "@repo/k.yaml", to: "@artifact/prod/kustomization.yaml"}',
        ),
        "k.yaml": "resources: [../base]",
        **under("apps/web", BASE | {"app.yaml": BROKEN_APP}),
    },
    values={TOP: release(OFF)},
    values_from={
        TOP: release("  valuesFrom: [{kind: ConfigMap, name: held}]"),
        "clusters/prod/v.yaml": holder("ConfigMap", "values.yaml", "|\n    replicas: <<1|0>>"),
    },
    a_target_path={
        TOP: release(
            "  valuesFrom: [{kind: Secret, name: held, valuesKey: k, targetPath: monitor.enabled}]"
        )
        + holder("Secret", "k", '"<<true|false>>"')
    },
    post_renderers={
        TOP: release(
            "  postRenderers:\n  - kustomize:\n      patches:\n      - target: {kind: Deployment}\n"
            '        patch: "- {op: add, path: /spec/replicas, value: <<1|0>>}"'
        )
    },
    values_files={
        TOP: release(
            chart=f"chart: {{spec: {{chart: charts/web, sourceRef: {OURS}, "
            "valuesFiles: [charts/web/values.yaml, v.yaml]} }"
        ),
        "v.yaml": "replicas: <<1|0>>",
    },
    a_patch_to_a_release={
        TOP: kustomization(
            "  patches:\n  - target: {kind: HelmRelease}\n    patch: |\n"
            "      kind: HelmRelease\n      metadata: {name: any}\n"
            "      spec: {values: {replicas: <<1|0>>}}"
        ),
        "apps/release.yaml": release(),
    },
)
def test_a_loss_is_traced_to_its_line(repo, files):
    repo.change(under("charts/web", CHART) | files)
    repo.assert_loses()


FROM_INDEX = (
    'chart: {spec: {chart: web, version: "V", sourceRef: {kind: HelmRepository, name: r} } }'
)


@rows(
    ("chart", "source"),
    a_helm_repository=(FROM_INDEX.replace("V", "1.x"), ("HelmRepository", "  url: http://HOST")),
    one_of_type_oci=(
        FROM_INDEX.replace("V", "1.0.0"),
        ("HelmRepository", "  url: oci://HOST\n  type: oci"),
    ),
    an_oci_repository=(
        "chartRef: {kind: OCIRepository, name: r}",
        ("OCIRepository", "  url: oci://HOST/web\n  ref: {semver: 1.x}"),
    ),
)
def test_remote_charts(repo, host, chart, source):
    host.publish(CHART)
    repo.change(
        {TOP: release(OFF, chart) + flux(source[0], "r", source[1], "shop")}, HOST=host.address
    )
    repo.assert_loses("--gitops", "clusters/prod")


def test_a_new_version_is_the_cause_and_one_that_is_absent_blocks(repo, host):
    host.publish(CHART)
    host.publish(CHART | {"templates/monitor.yaml": ""}, "2.0.0")
    text = release("", FROM_INDEX) + flux(
        "HelmRepository", "r", f"  url: http://{host.address}", "shop"
    )
    repo.change({TOP: text.replace('"V"', "<<1.0.0|2.0.0>>")})
    repo.assert_loses()
    repo.change({TOP: text.replace('"V"', "<<1.0.0|3.0.0>>")})
    repo.assert_unknown("not found", verdict="blocked")
    del host.pages["/index.yaml"]
    repo.assert_unknown("cannot be fetched")


@rows(
    ("text", "words"),
    another_repository=(
        kustomization(source="{kind: GitRepository, name: o}", path="<<a|b>>")
        + flux("GitRepository", "o", "  url: https://git.example/other"),
        "--no-fetch",
    ),
    encrypted_values=(
        release("  valuesFrom: [{kind: Secret, name: held}]")
        + holder("Secret", "values.yaml", LOCKED.replace("((a|a))", "<<a|b>>")),
        "which is encrypted",
    ),
    values_that_only_the_cluster_has=(
        release("  valuesFrom: [{kind: Secret, name: held}]\n  values: {replicas: <<1|2>>}"),
        "secret/shop/held is not in the files",
    ),
    another_revision=(
        release() + flux("GitRepository", "flux-system", "  url: x\n  ref: {tag: <<v1|v2>>}"),
        "another revision",
    ),
)
def test_what_cannot_be_rendered_counts_only_if_it_is_touched(repo, text, words):
    repo.change(under("charts/web", CHART) | {TOP: text})
    repo.assert_unknown(words, "--no-fetch")
    git("commit", "--all", "--message", "Change")
    Path(TOP).write_text(Path(TOP).read_text() + "# A comment.\n")
    assert repo.diff("--no-fetch")["verdict"] == "no changes"


def test_an_encrypted_variable_hides_only_the_objects_that_need_it(repo):
    top = kustomization("  postBuild: {substituteFrom: [{kind: Secret, name: held}]}")
    other = APP.replace("web", "cart").replace("- port: metrics", "- port: ${PORT}")
    files = {"apps/web.yaml": BROKEN_APP.replace("example/app", "${PORT}"), "apps/cart.yaml": other}
    repo.change({TOP: top + holder("Secret", "PORT", LOCKED, "flux-system")} | files)
    assert "${PORT} is unknown, since secret/held is encrypted" in " ".join(
        repo.assert_loses()["notes"]
    )


def test_an_unknown_value_in_an_ingress_is_a_gap_only_of_the_probes_that_look_at_it(repo):
    top = kustomization("  postBuild: {substituteFrom: [{kind: Secret, name: held}]}")
    site = as_yaml(ingress("site", "a.example", labels={"zone": "${ZONE}"}))
    files = {TOP: top + holder("Secret", "ZONE", LOCKED, "flux-system"), "apps/site.yaml": site}
    repo.change(files | {"apps/probe.yaml": as_yaml(probe(ingress={}))})
    code, out, err = repo.run("targets", "--gitops", "clusters/prod")
    assert (code, "target=http%3A%2F%2Fa.example%2F" in out) == (0, True)
    assert "ingress/shop/site is not rendered" not in err
    assert "probe/shop/web: a value in ingress/shop/site is unknown" in err


def test_deleting_the_values_that_a_release_needs_blocks(repo):
    values = holder("ConfigMap", "values.yaml", '"{}"')
    text = release("  valuesFrom: [{kind: ConfigMap, name: held}]")
    repo.change(under("charts/web", CHART) | {TOP: text, "clusters/prod/v.yaml": f"(({values}|))"})
    repo.assert_unknown("configmap/shop/held is not in the files", verdict="blocked")


def test_a_slip_in_the_kind_blocks_and_loses_nothing(repo):
    text = release().replace("kind: HelmRelease", "kind: ((HelmRelease|HelmRelese))")
    repo.change(under("charts/web", CHART) | {TOP: text})
    repo.assert_unknown("Write the kind HelmRelease", verdict="blocked")


def test_a_cycle_is_named(repo):
    a, b = (kustomization(path=path, name=name) for path, name in (("b", "a"), ("a", "b")))
    repo.change({"a/a.yaml": a.replace("flux-system}\nspec", "shop}\nspec"), "b/b.yaml": b})
    cycle = "kustomization/shop/a -> kustomization/shop/b -> kustomization/shop/a"
    assert cycle in repo.run("targets", "--gitops", "a")[2]


@rows(
    ("text", "expected"),
    plain=("${A}-$A", "web-app-$A"),
    escaped=("$${A}", "${A}"),
    a_relabel_group_is_lost=("${1}:80", ":80"),
    defaults=("${B:=x}${B:-${A}}${A:=y}", "xweb-appweb-app"),
    a_slice=("${A:4}${A:0:3}", "appweb"),
    replaced=("${A/p/b} ${A//p/b}", "web-abp web-abb"),
    trimmed=("${A#*-} ${A%%-*}", "app web"),
    case_and_length=("${A^^}${#A}", "WEB-APP7"),
)
def test_substitution(text, expected):
    assert envsubst.expand(text, lambda name, _: {"A": "web-app"}.get(name, "")) == expected


def test_the_same_files_in_two_clusters_do_not_differ_by_their_labels(repo):
    remote = kustomization("  kubeConfig: {secretRef: {name: edge}}", name="edge")
    repo.change({TOP: kustomization() + remote, "apps/app.yaml": APP})
    assert repo.targets("--gitops", "clusters/prod") == ["shop/web"]


def test_an_expression_that_explodes_is_refused():
    text = "${A//x/" * 20 + "x" + "}" * 20
    with pytest.raises(RenderError, match="expand to more than 16 MiB"):
        envsubst.expand(text, lambda *_: "x" * 100)


@needs_repos
def test_the_public_monitoring_example(repo, host):
    chart = REPOS / "kube-prometheus-stack"
    files = {
        e.relative_to(chart).as_posix(): e.read_text() for e in chart.rglob("*") if e.is_file()
    }
    host.publish(files, "69.0.0")
    shutil.copytree(
        REPOS / "flux2-monitoring-example", ".", dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    folder = "monitoring/controllers"
    hosts = {
        "oci://ghcr.io/prometheus-community/charts": "oci",
        "https://grafana.github.io/helm-charts": "http",
    }
    for each in Path(folder).rglob("repository.yaml"):
        for public, scheme in hosts.items():
            each.write_text(each.read_text().replace(public, f"{scheme}://{host.address}"))
        assert host.address in each.read_text()
    path = f"{folder}/kube-prometheus-stack/release.yaml"
    text = Path(path).read_text()
    longer = text.replace("24h", "((24h|48h))")

    repo.change({path: longer})
    assert repo.diff()["verdict"] == "no changes"

    repo.change({path: longer.replace("component: monitoring", "component: <<monitoring|other>>")})
    assert (
        "podmonitor/monitoring/flux-system"
        in repo.run("diff", "--base", "main")[1].partition(repo.edit)[2]
    )

    off = "    grafana:\n"
    repo.change(
        {path: longer.replace(off, f"((|    kubeStateMetrics:\n))<<|      enabled: false\n>>{off}")}
    )
    (lost,) = repo.diff()["targets"]["removed"]
    assert names([lost]) == ["monitoring/kube-prometheus-stack-kube-state-metrics"]
    assert place(lost["causes"][0]) == repo.edit


@needs_repos
def test_the_public_helm_example_names_each_chart_that_it_lacks(repo):
    shutil.copytree(
        REPOS / "flux2-kustomize-helm-example",
        ".",
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    path = "apps/staging/podinfo-values.yaml"
    repo.change({path: Path(path).read_text().replace("podinfo.staging", "<<podinfo.staging|x>>")})
    report = repo.assert_unknown("the chart podinfo", "--no-fetch")
    assert [each["name"] for each in report["environments"]] == ["clusters/staging"]
    for chart in ("cert-manager", "gateway-helm"):
        assert any(chart in note and "not in the cache" in note for note in report["notes"])


def test_a_monitor_for_a_chart_that_is_not_rendered_is_no_error(repo):
    text = release("", FROM_INDEX) + flux(
        "HelmRepository", "r", "  url: https://charts.example", "shop"
    )
    other = as_yaml(deployment("cart"), service("cart"))
    repo.change(
        {TOP: text, "clusters/prod/m.yaml": f"{other}((|---\n{as_yaml(service_monitor())}))"}
    )
    assert repo.diff("--no-fetch")["findings"] == []


SUBSTITUTES = kustomization("  postBuild: {substitute: {env: prod}}")
FROM_SECRET = kustomization("  postBuild: {substituteFrom: [{kind: Secret, name: held}]}")
NOTE = APP + holder("ConfigMap", "note", "((plain|TEXT))")
NOTE_LINE = f"apps/app.yaml:{NOTE.count(chr(10))}"


def controller(version, flag=""):
    container = {
        "name": "manager",
        "image": f"fluxcd/kustomize-controller:{version}",
        "args": [flag],
    }
    body = deployment("kustomize-controller")
    body["metadata"]["namespace"] = "flux-system"
    body["spec"]["template"]["spec"]["containers"] = [container]
    return "---\n" + as_yaml(body)


def crd(description="plain"):
    schema = f"    schema:\n      openAPIV3Schema:\n        description: {description}\n"
    return (
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n"
        "metadata: {name: boards.example.com}\nspec:\n  group: example.com\n"
        f"  names: {{kind: Board}}\n  versions:\n  - name: v1\n    served: true\n{schema}"
    )


def own_source(more):
    return flux("GitRepository", "flux-system", f"  url: {URL}\n{more}")


@rows(
    ("files", "line", "words"),
    an_expression_that_it_cannot_parse=(
        {TOP: SUBSTITUTES, "apps/app.yaml": NOTE.replace("TEXT", "${a.b}")},
        NOTE_LINE,
        "Flux cannot parse ${a.b} in configmap/shop/held",
    ),
    one_in_a_secret_is_not_quoted=(
        {TOP: SUBSTITUTES, "apps/s.yaml": holder("Secret", "password", "((x|pa${s.s))")},
        "apps/s.yaml:6",
        "Flux cannot parse an expression in secret/shop/held",
    ),
    one_in_the_schema_of_a_crd=(
        {TOP: SUBSTITUTES, "apps/crd.yaml": crd("((x|${a.b}))")},
        "apps/crd.yaml:12",
        "Flux cannot parse ${a.b}",
    ),
    an_unset_variable=(
        {TOP: SUBSTITUTES + controller("v1.9.0"), "apps/app.yaml": NOTE.replace("TEXT", "${x}")},
        NOTE_LINE,
        "nothing sets ${x}",
    ),
    stray_yaml=(
        {TOP: kustomization(), "apps/app.yaml": APP + "((|---\ntests: []\n))"},
        f"apps/app.yaml:{APP.count(chr(10)) + 2}",
        "lacks an apiVersion, a kind or a name",
    ),
    a_generator_that_needs_helm=(
        {
            TOP: kustomization(),
            "apps/kustomization.yaml": "resources: [app.yaml]\n((|generators: [g.yaml]))",
            "apps/g.yaml": "apiVersion: builtin\nkind: HelmChartInflationGenerator\n"
            "metadata: {name: g}\nname: web\nreleaseName: made\n",
            **under("apps/charts/web", CHART),
        },
        "apps/g.yaml:2",
        "Flux builds without Helm",
    ),
    a_listed_file_is_ignored=(
        {TOP: kustomization(), ".sourceignore": "*.md\n((|app.*))", **under("apps", BASE)},
        ".sourceignore:2",
        "it needs apps/app.yaml, which is left out by .sourceignore",
    ),
    its_path_is_not_checked_out=(
        {TOP: own_source("  sparseCheckout: [clusters((, apps|))]") + kustomization()},
        f"{TOP}:7",
        "it needs apps, which is left out by `sparseCheckout`",
    ),
)
def test_what_flux_refuses_blocks_and_is_not_applied(repo, files, line, words):
    lost = BROKEN_APP.replace("web", "cart").replace("<<", "((").replace(">>", "))")
    repo.change({"apps/app.yaml": APP, "apps/cart.yaml": lost} | files)
    report = repo.diff("--gitops", "clusters/prod")
    assert (report["verdict"], report["targets"]["removed"]) == ("blocked", [])
    (finding,) = report["findings"]
    assert (finding["check"], place(finding)) == ("source/broken", line)
    assert words in finding["message"]


@rows(
    ("top", "verdict"),
    before_it_was_the_default=(SUBSTITUTES + controller("v1.8.5"), "no changes"),
    switched_off=(
        SUBSTITUTES + controller("v1.9.0", "--feature-gates=StrictPostBuildSubstitutions=false"),
        "no changes",
    ),
    a_secret_of_the_cluster_may_set_it=(FROM_SECRET + controller("v1.9.0"), "incomplete"),
)
def test_an_unset_variable_is_no_error_without_evidence(repo, top, verdict):
    repo.change({TOP: top, "apps/app.yaml": NOTE.replace("TEXT", "a${x}")})
    report = repo.diff("--gitops", "clusters/prod")
    assert (report["verdict"], report["findings"]) == (verdict, [])


@rows(
    ("version", "lost"),
    the_same_version_keeps_the_old_chart=("1.0.0", ["shop/web"]),
    a_new_version=("1.0.1", []),
)
def test_a_chart_that_renames_a_value(repo, version, lost):
    renamed = {
        "Chart.yaml": CHART["Chart.yaml"].replace("1.0.0", f"((1.0.0|{version}))"),
        "values.yaml": CHART["values.yaml"].replace("replicas: 1", "((replicas|pods)): 0"),
        "templates/app.yaml": CHART["templates/app.yaml"].replace(
            ".replicas", ".((replicas|pods))"
        ),
    }
    top = release("  values: {((replicas|pods)): 1}")
    repo.change(under("charts/web", CHART | renamed) | {TOP: top})
    assert names(repo.diff("--gitops", "clusters/prod")["targets"]["removed"]) == lost


def test_a_chart_sees_the_crds_that_the_repository_installs(repo):
    monitor = CHART["templates/monitor.yaml"].replace(
        'Has "monitoring.coreos.com/v1"', 'Has "example.com/v1/Board"'
    )
    files = under("charts/web", CHART | {"templates/monitor.yaml": monitor})
    served = crd().replace("served: true", "served: ((true|false))")
    repo.change(files | {TOP: release() + kustomization(), "apps/crd.yaml": served})
    assert names(repo.diff("--gitops", "clusters/prod")["targets"]["removed"]) == ["shop/web"]


def test_a_monitor_may_select_by_the_labels_of_a_release(repo):
    labels = {
        "helm.toolkit.fluxcd.io/name": "web",
        "helm.toolkit.fluxcd.io/namespace": "shop",
        "app.kubernetes.io/managed-by": "Helm",
    }
    monitor = service_monitor()
    monitor["spec"]["selector"] = {"matchLabels": labels}
    templates = {"templates/monitor.yaml": as_yaml(service(), monitor)}
    repo.change(under("charts/web", CHART | templates) | {TOP: release()})
    assert repo.targets("--gitops", "clusters/prod") == ["shop/web"]


@rows(
    ("path", "source"),
    named=("./deploy", "other"),
    included=("./vendor", "flux-system"),
)
def test_a_new_tag_of_another_repository_is_reviewed(repo, host, path, source):
    host.commit({"deploy/app.yaml": APP}, "v1.0.0")
    host.commit({"deploy/app.yaml": APP.replace("- port: metrics", "- port: other")}, "v2.0.0")
    other = f"  url: http://{host.address}/team/app.git\n  ref: {{tag: <<v1.0.0|v2.0.0>>}}"
    include = "  include: [{repository: {name: other}, fromPath: deploy, toPath: vendor}]"
    top = kustomization(path=path, source=f"{{kind: GitRepository, name: {source}}}")
    repo.change({TOP: top + flux("GitRepository", "other", other) + own_source(include)})
    repo.assert_loses("--gitops", "clusters/prod")
