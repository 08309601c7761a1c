import os
import subprocess

import pytest

from sandbox import tools
from tests.builders import rows
from tests.sources.rendering.changes import BASE, CHART, TEMPLATES, under, write

FLAGS = ("--release", "web", "--values", "prod.yaml", "--default-namespace", "shop")
OFF = "monitor:\n  enabled: <<true|false>>\n"
MONITOR, APP = TEMPLATES["templates/monitor.yaml"], TEMPLATES["templates/app.yaml"]
UMBRELLA = (
    "apiVersion: v2\nname: all\nversion: 1.0.0\ndependencies:\n- {name: web, version: 1.0.0, "
)


@pytest.fixture(params=[tools.HELM, tools.OLDEST_HELM])
def either_helm(request, repo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("SCRAPEPLAN_CACHE")
        folder = tools.helm(request.param).parent
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@rows(
    "files",
    a_value={"prod.yaml": OFF},
    a_new_value={"prod.yaml": "replicas: 2\n((|monitor:\n))<<|  enabled: false\n>>"},
    beside_harmless_values={
        "prod.yaml": "replicas: ((1|2))\nweb:\n  enabled: ((true|false))\n" + OFF
    },
    the_charts_default={
        "chart/values.yaml": CHART["values.yaml"].replace("true", "<<true|false>>")
    },
    a_template={"chart/templates/app.yaml": APP.replace("name: metrics", "name: <<metrics|m>>")},
)
def test_a_loss_is_traced_to_its_line(repo, files):
    repo.change(under("chart", CHART) | {"prod.yaml": "{}"} | files)
    repo.assert_loses("--helm", "chart", *FLAGS)


@rows("chart", repository="http://HOST/web", oci="oci://HOST/web:1.0.0")
def test_a_remote_chart_is_fetched_once(repo, host, either_helm, chart):
    host.publish(CHART)
    repo.change({"prod.yaml": OFF})
    flags = ("--helm", chart.replace("HOST", host.address), *FLAGS)
    repo.assert_unknown("is not in the cache", "--no-fetch", *flags)
    assert host.requests == []
    repo.assert_loses("--offline", *flags)
    host.requests.clear()
    repo.assert_loses("--no-fetch", *flags)
    repo.assert_loses(*flags)
    assert host.requests == []


def test_helms_own_credentials_are_used(repo, host, either_helm):
    host.publish(CHART)
    host.login, url = "team:opensesame", f"http://{host.address}"
    assert repo.targets("--helm", f"{url}/web@1.0.0") == []
    login = ["--username", "team", "--password", "opensesame"]
    subprocess.run(["helm", "repo", "add", "ours", url, *login], check=True, capture_output=True)
    assert repo.targets("--helm", f"{url}/web@1.0.0") == ["default/release-name"]
    assert repo.targets("--helm", "ours/web@1.x") == ["default/release-name"]


@rows("repository", in_this_repository='"file://../web"', remote='"http://HOST"')
def test_dependencies_are_built_outside_the_working_tree(repo, host, repository):
    host.publish(CHART)
    files = {
        "all/Chart.yaml": f"{UMBRELLA}repository: {repository}}}",
        "prod.yaml": "web:\n  " + OFF.replace("\n  ", "\n    "),
    }
    repo.change(under("web", CHART) | files, HOST=host.address)
    repo.assert_loses("--helm", "all", *FLAGS)


def test_sources_overlay_in_the_order_given(repo):
    off = {"off.yaml": "replicas: 0", "on.yaml": "replicas: 1"}
    repo.change(under("chart", CHART) | under("base", BASE) | off)
    chart = ("--helm", "chart", "--release", "web", "--values", "on.yaml", "--values", "off.yaml")
    assert repo.targets("-k", "base", *chart) == []
    assert repo.targets(*chart, "-k", "base") == ["default/web"]
    assert repo.targets(*chart, "-f", "base/app.yaml") == ["default/web"]
    assert repo.targets(*chart, "--helm", "chart", "--release", "b") == ["default/b"]
    code, _, said = repo.run("targets", "--values", "on.yaml", "--helm", "chart")
    assert (code, "Put --helm CHART before it" in said) == (2, True)


def test_test_hooks_are_left_out_and_repeated_keys_are_accepted(repo):
    hook = APP.replace(
        "  name: {{ .Release.Name }}", "  name: t\n  annotations: {helm.sh/hook: test}", 1
    )
    twice = MONITOR.replace("metadata:\n", "metadata:\n  name: first\n")
    repo.change(
        under("chart", CHART | {"templates/test.yaml": hook, "templates/monitor.yaml": twice})
    )
    assert repo.targets("--helm", "chart", "--release", "web") == ["default/web"]


def test_random_values_are_no_change(repo):
    random = "      labels: {roll: r{{ randAlphaNum 8 }}, app:"
    other = """\
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: p{{ randAlphaNum 16 }}, values.yaml: v{{ randAlphaNum 16 }}}
---
apiVersion: example.com/v1
kind: Database
metadata: {name: web}
spec: {podTemplate: {annotations: {checksum: c{{ randAlphaNum 8 | sha256sum }}}}}
"""
    files = {
        "templates/app.yaml": APP.replace("      labels: {app:", random),
        "templates/o.yaml": other,
    }
    repo.change(under("chart", CHART | files) | {"prod.yaml": "replicas: ((1|2))"})
    assert repo.diff("--helm", "chart", *FLAGS)["verdict"] == "no changes"


@rows(
    ("files", "words"),
    a_value=({"prod.yaml": "monitor: <<{}|null>>"}, "nil pointer"),
    broken_yaml=({"prod.yaml": "replicas: 1\n<<|a: b: c>>"}, "prod.yaml:2: not valid YAML"),
    the_schema=(
        {
            "chart/values.schema.json": '{"properties": {"replicas": {"type": "integer"}}}',
            "prod.yaml": "replicas: <<1|many>>",
        },
        "replicas",
    ),
    an_object_that_would_be_refused=({"prod.yaml": "replicas: <<1|[1]>>"}, "spec.replicas"),
)
def test_an_edit_that_breaks_the_chart_blocks(repo, files, words):
    repo.change(under("chart", CHART) | files)
    repo.assert_unknown(words, "--helm", "chart", *FLAGS, verdict="blocked")


@rows(
    ("files", "flag"),
    a_chart=(CHART, "--helm"),
    a_kustomization=(BASE, "-k"),
    a_release=(
        {"a.yaml": "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: a}"},
        "--gitops",
    ),
)
def test_plain_files_name_the_flag_for_what_is_not_rendered(repo, files, flag):
    write(under("deploy", files))
    _, out, err = repo.run("check", "-f", "deploy")
    assert f" {flag} " in out + err
