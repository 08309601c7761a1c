import json

from tests.builders import as_yaml, rows
from tests.sources.rendering.argocd.cases import PLUGIN, cluster_secret, config_map
from tests.sources.rendering.changes import APP, BASE, CHART, UNNAME, URL, place, under

BROKEN_APP = APP.replace("- port: metrics", "- port: <<metrics|other>>")
TOP = "argocd/root.yaml"
CHART_SOURCE = f"  source:\n    repoURL: {URL}\n    path: charts/web\n    helm:\n"


def application(spec, name="web"):
    return (
        f"apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: {name}}}\n"
        f"spec:\n  destination: {{name: in-cluster, namespace: shop}}\n{spec}\n"
    )


def of_path(path, more="", name="web"):
    return application(f"  source:\n    repoURL: {URL}.git\n    path: {path}\n{more}", name)


def application_set(generator, name, path, more="", cluster="in-cluster"):
    return f"""\
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {{name: all}}
spec:
  generators:
  - {generator}
  template:
    metadata: {{name: '{name}'}}
    spec:
      destination: {{name: '{cluster}', namespace: shop}}
      source: {{repoURL: {URL}, path: '{path}'}}
{more}"""


@rows(
    "files",
    a_directory={TOP: of_path("apps"), "apps/app.yaml": BROKEN_APP},
    its_options={
        TOP: of_path("apps", "    directory: {recurse: true, exclude: '<<x|{*/app.yaml,y}>>'}"),
        "apps/deep/app.yaml": APP,
    },
    kustomize={
        TOP: of_path(
            "apps",
            f"    kustomize:\n      patches:\n"
            f"      - {{target: {{kind: Service}}, patch: '{UNNAME}'}}",
        ),
        **under("apps", BASE),
    },
    value_files={
        TOP: application(CHART_SOURCE + "      valueFiles: [../../v.yaml]"),
        "v.yaml": "replicas: <<1|0>>",
    },
    values={TOP: application(CHART_SOURCE + "      values: |\n        replicas: <<1|0>>")},
    a_values_object={TOP: application(CHART_SOURCE + "      valuesObject: {replicas: <<1|0>>}")},
    parameters={
        TOP: application(
            CHART_SOURCE + "      parameters: [{name: monitor.enabled, value: '<<true|false>>'}]"
        )
    },
    values_by_ref={
        TOP: application(
            "  sources:\n  - {repoURL: 'http://HOST', chart: web, targetRevision: 1.0.0,\n"
            f"     helm: {{valueFiles: [$ours/v.yaml]}} }}\n  - {{repoURL: {URL}, ref: ours}}"
        ),
        "v.yaml": "replicas: <<1|0>>",
    },
    an_oci_chart={
        TOP: application(
            "  source: {repoURL: 'HOST', chart: web, targetRevision: 1.0.0,\n"
            "    helm: {valuesObject: {replicas: <<1|0>>} } }"
        )
    },
    an_app_of_apps={
        TOP: of_path("all", name="root"),
        "all/Chart.yaml": CHART["Chart.yaml"],
        "all/values.yaml": "path: apps",
        "all/templates/web.yaml": of_path("{{ .Values.path }}"),
        "apps/app.yaml": BROKEN_APP,
    },
    a_list_generator={
        TOP: application_set(
            "list:\n      elements: [<<{app: web}|>>]", "{{app}}", "charts/{{ app }}"
        )
    },
    git_directories={
        TOP: application_set(
            f"git: {{repoURL: {URL}, "
            f"directories: [{{path: apps/*}}, {{path: apps/<<x|web>>, exclude: true}}]}}",
            "{{path.basename}}",
            "{{path}}",
        ),
        "apps/web/app.yaml": APP,
    },
    git_files_and_go_templates={
        TOP: application_set(
            f"git: {{repoURL: {URL}, files: [{{path: 'teams/**/app.json'}}]}}",
            "{{ .path.basename | normalize }}",
            '{{ default "charts/web" .chart }}',
            "  goTemplate: true\n  templatePatch: |\n"
            "    spec: {source: {helm: {valuesObject: {replicas: {{ .size }} } } } }",
        ),
        "teams/Web/app.json": '{"size": <<1|0>>}',
    },
    a_matrix={
        TOP: application_set(
            "matrix:\n      generators:\n      - list: {elements: [{top: apps}]}\n"
            f"      - git: {{repoURL: {URL}, directories: [{{path: '{{{{top}}}}/*'}}]}}",
            "{{path[1]}}",
            "{{path}}",
        ),
        "apps/web/app.yaml": BROKEN_APP,
    },
)
def test_a_loss_is_traced_to_its_line(repo, host, files):
    host.publish(CHART)
    repo.change(under("charts/web", CHART) | files, HOST=host.address)
    repo.assert_loses("--gitops", "argocd")


def test_a_loss_in_one_cluster_is_not_hidden_by_another(repo):
    generator = "list: {elements: [{env: eu}, {env: us}]}"
    top = application_set(generator, "web-{{env}}", "apps/{{env}}", cluster="{{env}}")
    repo.change({TOP: top, "apps/eu/app.yaml": BROKEN_APP, "apps/us/app.yaml": APP})
    report = repo.assert_loses()
    assert [each["name"] for each in report["environments"]] == [
        f"argocd ({e})" for e in ("eu", "in-cluster")
    ]


@rows(
    ("text", "words"),
    a_plugin=(of_path("apps", "    plugin: {name: <<a|b>>}"), "needs an Argo CD plugin"),
    another_repository=(of_path("<<a|b>>").replace(URL, "https://git.example/o"), "--no-fetch"),
    a_pull_request_generator=(
        application_set("pullRequest: {github: {repo: <<a|b>>}}", "{{number}}", "apps"),
        "pullRequest generator",
    ),
    a_selector_of_unknown_clusters=(
        application_set("clusters: {selector: {matchLabels: {env: <<a|b>>} } }", "web", "apps"),
        "stand-in cluster",
    ),
)
def test_what_cannot_be_rendered_is_named(repo, text, words):
    repo.change({TOP: text, "apps/app.yaml": APP})
    repo.assert_unknown(words, "--no-fetch")


@rows("flags", found=[], named=["--gitops", "argocd"])
def test_an_edit_in_a_plugins_folder_is_unknown(repo, flags):
    repo.change({TOP: of_path("apps", "    plugin: {name: nix}"), "apps/default.nix": "<<a|b>>"})
    repo.assert_unknown("needs an Argo CD plugin", *flags)


def test_the_base_of_a_plugins_overlay_is_still_reviewed(repo):
    overlay = {"apps/kustomization.yaml": "namespace: shop\nresources: [../base]"}
    base = under("base", BASE | {"app.yaml": BROKEN_APP})
    repo.change({TOP: of_path("apps", "    plugin: {name: vault}")} | overlay | base)
    repo.assert_loses()


def test_a_broken_chart_of_applications_is_one_unknown(repo):
    files = {
        "all/Chart.yaml": CHART["Chart.yaml"],
        "all/templates/web.yaml": of_path("apps") + '# <<|{{ fail "no" }}>>',
        "apps/app.yaml": APP,
    }
    repo.change(files)
    repo.assert_unknown("helm says", verdict="blocked")


EU = "https://eu.example"
PROD = "clusters: {selector: {matchLabels: {env: prod} } }"
SETTINGS = ".scrapeplan.yaml"


def for_clusters(generator, path="apps", name="all"):
    text = application_set(generator, f"{name}-{{{{name}}}}", path, cluster="{{server}}")
    return text.replace("destination: {name:", "destination: {server:").replace(
        "{name: all}", f"{{name: {name}, namespace: argocd}}"
    )


@rows(
    "files",
    a_secret_beside_it={"argocd/eu.yaml": as_yaml(cluster_secret("eu", EU, env="prod"))},
    a_secret_that_nothing_deploys={
        "secrets/eu.yaml": as_yaml(cluster_secret("eu", EU, env="prod"))
    },
    the_settings={SETTINGS: "clusters: [{name: eu, labels: {env: prod}}, {name: us}]"},
)
def test_the_clusters_generator_gives_each_known_cluster(repo, tmp_path, files):
    top = for_clusters(PROD, "apps/{{name}}")
    repo.change({TOP: top, "apps/eu/app.yaml": BROKEN_APP, "apps/us/app.yaml": APP} | files)
    report = repo.assert_loses()
    assert report["environments"][0]["name"] == "argocd (eu)"
    cached = [path.read_text(errors="replace") for path in tmp_path.glob("*cache*/**/*.*")]
    assert "s3cr3t" not in json.dumps([report, cached])


def test_a_clusters_name_and_its_url_are_one_cluster(repo):
    workload, service, monitor = BROKEN_APP.split("---\n")
    files = {
        "argocd/eu.yaml": as_yaml(cluster_secret("eu", EU, env="prod")),
        "argocd/workload.yaml": for_clusters(PROD, "workload"),
        "argocd/monitor.yaml": of_path("monitor")
        .replace("in-cluster", "eu")
        .replace("{name: web}", "{name: web, namespace: argocd}"),
        "workload/app.yaml": as_yaml(workload, service),
        "monitor/app.yaml": monitor,
    }
    repo.change(files)
    repo.assert_loses()


def test_a_stand_in_cluster_is_judged_and_named(repo):
    repo.change({TOP: for_clusters(PROD), "apps/app.yaml": BROKEN_APP})
    assert "rendered for the stand-in cluster in-cluster" in json.dumps(repo.assert_loses())


def test_selectors_that_exclude_each_other_do_not_share_a_stand_in(repo):
    staging = for_clusters(PROD.replace("prod", "staging"), "staging", "staging")
    files = {"prod/app.yaml": BROKEN_APP, "staging/app.yaml": APP}
    repo.change({TOP: as_yaml(for_clusters(PROD, "prod", "prod"), staging)} | files)
    assert repo.assert_loses()["environments"][0]["name"] == "argocd (stand-in-prod)"


RELABELLED = APP.replace(
    "kind: ServiceMonitor\nmetadata:\n",
    "kind: ServiceMonitor\nmetadata:\n  annotations: {a: <<b|c>>}\n",
)
BY_NAME = (
    "merge: {mergeKeys: [name], generators: [{clusters: {values: {dir: none} } },"
    " {list: {elements: [{name: eu, values.dir: eu}]} }]}"
)
EU_OVERLAY = {"apps/eu/kustomization.yaml": "resources: [../../base]"}


@rows(
    ("top", "setting"),
    a_folder_for_each_cluster=(for_clusters(PROD, "apps/{{name}}"), "clusters"),
    a_folder_by_label=(for_clusters(PROD, "apps/{{metadata.labels.region}}"), "clusters"),
    a_merge_that_names_clusters=(for_clusters(BY_NAME, "apps/{{values.dir}}"), "clusters"),
    folders_below_each_cluster=(
        for_clusters(
            "matrix: {generators: [{clusters: {} },"
            f" {{git: {{repoURL: {URL}, directories: [{{path: 'apps/{{{{name}}}}'}}]}} }}]}}",
            "{{path}}",
        ),
        "clusters",
    ),
    a_plugin_generator=(for_clusters("plugin: {}", "apps/{{dir}}"), "environments"),
)
def test_an_edit_to_what_an_unexpanded_set_may_deploy_is_unknown(repo, top, setting):
    repo.change({TOP: top} | EU_OVERLAY | under("base", BASE | {"app.yaml": RELABELLED}))
    report = repo.assert_unknown("other folders that it may deploy")
    assert report["unknown"][0]["setting"].startswith(f"{setting}:")


def test_an_image_bump_in_a_named_clusters_folder_is_not_unknown(repo):
    bumped = APP.replace("image: ", "image: ((a|b))")
    top = for_clusters(BY_NAME, "apps/{{values.dir}}")
    repo.change({TOP: top} | EU_OVERLAY | under("base", BASE | {"app.yaml": bumped}))
    report = repo.diff()
    assert (report["unknown"], report["blocked"]) == ([], False)


NAMES_US = BY_NAME.replace("eu}]", "eu}((|, {name: us, values.dir: us}))]")


@rows(
    ("generator", "files", "is_unknown"),
    a_new_cluster_with_the_same_monitors=(NAMES_US, {"apps/us/app.yaml": APP}, False),
    a_new_cluster_with_no_folder_here=(NAMES_US, {}, False),
    a_new_cluster_without_them=(NAMES_US, {"apps/us/app.yaml": as_yaml(config_map("a"))}, True),
    a_cluster_that_is_no_longer_named=(
        BY_NAME.replace("{name: eu, values.dir: eu}", "(({name: eu, values.dir: eu}|))"),
        {},
        True,
    ),
)
def test_a_merges_list_of_clusters_is_unknown_only_if_one_may_lose(
    repo, generator, files, is_unknown
):
    top = for_clusters(generator, "apps/{{values.dir}}")
    repo.change({TOP: top, "apps/none/app.yaml": APP, "apps/eu/app.yaml": APP} | files)
    assert bool(repo.diff()["unknown"]) == is_unknown


def plugin(*command, **spec):
    return as_yaml(PLUGIN | {"spec": {"generate": {"command": list(command)}, **spec}})


BUILT_BY_PLUGIN = {TOP: of_path("apps", "    plugin: {name: build}"), **under("apps", BASE)}


@rows(
    "files",
    the_settings={SETTINGS: "plugins: {build: kustomize}"},
    a_config_map={
        "argocd/cmp.yaml": as_yaml(config_map("cmp", {"p.yaml": plugin("kustomize", "build")}))
    },
    values_of_argos_chart={
        "install/values.yaml": "configs: {cmp: {plugins: {build: {generate: "
        "{command: [/bin/sh, -c], args: [kustomize build --enable-helm .]} } } } }"
    },
)
def test_a_plugin_that_runs_kustomize_is_rendered(repo, files):
    repo.change(BUILT_BY_PLUGIN | {"apps/app.yaml": BROKEN_APP} | files)
    repo.assert_loses("--gitops", "argocd")


@rows(
    "definition",
    a_pipe=plugin("sh", "-c", "kustomize build . | envsubst"),
    another_folder=plugin("kustomize", "build", "prod"),
    a_step_before=plugin("kustomize", "build", init={"command": ["./prepare"]}),
)
def test_a_plugin_that_does_more_is_unknown_and_names_its_setting(repo, definition):
    repo.change(BUILT_BY_PLUGIN | {"apps/app.yaml": BROKEN_APP, "cmp/plugin.yaml": definition})
    report = repo.assert_unknown("needs an Argo CD plugin", "--gitops", "argocd")
    assert report["unknown"][0]["setting"].startswith('plugins: {"build": kustomize}')


PARENT = of_path("children", name="root").replace("{name: root}", "{name: root, namespace: argocd}")
MOVED_CHILD = of_path("apps").replace("{name: web}", "{name: web, namespace: <<argocd|shop>>}")
PARAMETERS = as_yaml(config_map("argocd-cmd-params-cm", namespace="argocd"))


@rows(
    ("files", "words"),
    a_second_type=(
        {TOP: of_path("apps", "    directory: {recurse: true}\n    <<|plugin: {}>>")},
        "both `directory` and `plugin`",
    ),
    a_second_type_in_a_source_file=(
        {
            TOP: of_path("apps", "    directory: {recurse: true}"),
            "apps/.argocd-source.yaml": "# Options\n<<|kustomize: {namePrefix: a}>>",
        },
        "both `kustomize` and `directory`",
    ),
    an_unwatched_namespace=(
        {TOP: PARENT, "children/web.yaml": MOVED_CHILD, "install/params.yaml": PARAMETERS},
        "does not watch the namespace shop",
    ),
)
def test_what_argo_cd_refuses_blocks_at_its_line(repo, files, words):
    repo.change(files | {"apps/app.yaml": APP})
    report = repo.diff("--gitops", "argocd")
    (finding,) = (f for f in report["findings"] if f["severity"] == "error")
    assert (report["verdict"], place(finding)) == ("blocked", repo.edit)
    assert words in finding["message"]


def test_a_move_to_a_namespace_that_may_be_unwatched_is_unknown(repo):
    repo.change({TOP: PARENT, "children/web.yaml": MOVED_CHILD, "apps/app.yaml": APP})
    repo.assert_unknown("which namespaces Argo CD watches")


def test_label_tracking_overwrites_the_label_that_a_monitor_selects(repo):
    workload, service, monitor = APP.split("---\n")
    by_instance = [
        text.replace("app: web", "app.kubernetes.io/instance: own", 1)
        for text in (service, monitor)
    ]
    tracking = {"application.resourceTrackingMethod": "<<annotation|label>>"}
    files = {
        TOP: of_path("apps").replace("{name: web}", "{name: web, namespace: argocd}"),
        "install/cm.yaml": as_yaml(config_map("argocd-cm", tracking, namespace="argocd")),
        "apps/app.yaml": as_yaml(workload, *by_instance),
    }
    repo.change(files)
    repo.assert_loses()


def test_two_sets_on_one_stand_in_do_not_hide_each_others_loss(repo):
    sets = [for_clusters(PROD.replace("env", name), name, name) for name in ("blue", "green")]
    repo.change({TOP: as_yaml(*sets), "blue/app.yaml": BROKEN_APP, "green/app.yaml": APP})
    assert repo.diff()["verdict"] in ("incomplete", "blocked")


def test_a_repository_secret_does_not_touch_a_broken_application(repo):
    secret = as_yaml(cluster_secret("eu", EU)).replace("type: cluster", "type: repository")
    repo.change({TOP: of_path("absent"), "secrets/charts.yaml": f"((|{secret}))"})
    assert repo.diff()["unknown"] == []


def test_the_first_cluster_secret_loses_no_target(repo):
    secret = f"((|{as_yaml(cluster_secret('eu', EU, env='prod'))}))"
    repo.change({TOP: for_clusters(PROD), "apps/app.yaml": APP, "argocd/eu.yaml": secret})
    assert repo.diff()["targets"]["removed"] == []


OTHER = "http://HOST/team/app.git"
BUMPED = "<<v1.0.0|v2.0.0>>"


@rows(
    "top",
    a_source=application(
        f"  source: {{repoURL: '{OTHER}', path: apps/web, targetRevision: {BUMPED} }}"
    ),
    a_git_generator=application_set(
        f"git: {{repoURL: '{OTHER}', revision: {BUMPED}, files: [{{path: app.json}}]}}",
        "web",
        "{{folder}}",
    ),
)
def test_a_new_tag_of_another_repository_is_reviewed(repo, host, top):
    broken = APP.replace("- port: metrics", "- port: other")
    host.commit({"apps/web/app.yaml": APP, "app.json": '{"folder": "old"}'}, "v1.0.0")
    host.commit({"apps/web/app.yaml": broken, "app.json": '{"folder": "new"}'}, "v2.0.0")
    repo.change({TOP: top, "old/app.yaml": APP, "new/app.yaml": broken}, HOST=host.address)
    repo.assert_loses("--gitops", "argocd")


@rows("destination", its_name="eu", its_url=EU, its_url_with_a_slash=f"{EU}/")
def test_a_stacks_destination_names_a_known_cluster(repo, destination):
    workload, service, monitor = APP.split("---\n")
    source = {"gitops": "argocd", "destination": destination}
    files = {
        SETTINGS: f"clusters: [{{name: eu, server: '{EU}', labels: {{env: prod}} }}]",
        "argocd/workload.yaml": for_clusters(PROD, "workload"),
        "argocd/monitor.yaml": of_path("monitor").replace("in-cluster", "eu"),
        "argocd/other.yaml": of_path("other", name="other"),
        "workload/app.yaml": as_yaml(workload, service),
        "monitor/app.yaml": monitor,
        "other/app.yaml": APP.replace("web", "other"),
        "Pulumi.yaml": "name: monitors\nruntime: python",
        "Pulumi.prod.yaml": as_yaml({"config": {"scrapeplan:sources": [source]}}),
    }
    repo.change(files)
    assert repo.targets("-s", "prod") == ["shop/web"]
