"""A Secret's value reaches no program, report or cache, and hides no lost target."""

import base64
import json
import os
import shutil

from scrapeplan.intents.conventions import native
from tests.builders import as_yaml, manifest, rows, service
from tests.sources.rendering.changes import APP, CHART, TEMPLATES, under, write

MONITOR = TEMPLATES["templates/monitor.yaml"]
OURS = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
TOP = "clusters/prod/web.yaml"


def secret(**entries):
    return manifest("v1", "Secret", "held", stringData=entries)


def release(values, **reference):
    """A HelmRelease of charts/web, and the Secret that has its values under `values.yaml`."""
    spec = {
        "chart": {
            "spec": {"chart": "charts/web", "sourceRef": OURS, "reconcileStrategy": "Revision"}
        },
        "valuesFrom": [{"kind": "Secret", "name": "held", **reference}],
    }
    head = as_yaml(manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", spec=spec), secret())
    text = head.replace("stringData: {}", f"stringData:\n  values.yaml: |-\n    {values}")
    return under("charts/web", CHART) | {TOP: text}


def everything_written(repo, tmp_path, *flags):
    """Returns what `diff` prints and caches."""
    comment = tmp_path / "comment.md"
    printed = repo.run(
        "diff", "--base", "main", "-o", "json", "--markdown-file", str(comment), *flags
    )[1:]
    cached = [path for path in (tmp_path / "scrapeplan_cache").rglob("*") if path.is_file()]
    return "".join([*printed, *(path.read_text() for path in (comment, *cached))])


def test_helm_is_never_given_a_secrets_value(repo, tmp_path, monkeypatch):
    spy, given = tmp_path / "bin/helm", tmp_path / "given"
    spy.parent.mkdir()
    spy.write_text(
        '#!/bin/sh\nfor a; do case $a in --values=*) cat "${a#*=}";; esac; done'
        f' >> {given}\nexec {shutil.which("helm")} "$@"\n'
    )
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{spy.parent}{os.pathsep}{os.environ['PATH']}")
    encoders = ("urlquery", "b64enc", "toJson | urlquery", "upper | urlquery", "indent 2 | b32enc")
    path = "".join(f"/{{{{ .Values.url | {encoder} }}}}" for encoder in encoders)
    values = "{url: tulip/marble+42, db: {password: hunt2, pin: 4821}, ids: [8675309], replicas: 2}"
    repo.change(release(values))
    write(
        {"charts/web/templates/monitor.yaml": MONITOR.replace("{{ .Values.monitor.path }}", path)}
    )
    written = everything_written(repo, tmp_path) + given.read_text()
    assert '"replicas": 2' in given.read_text()
    assert "/REDACTED-" in written
    secrets = (
        "tulip",
        "TULIP",
        base64.b64encode(b"tulip/").decode(),
        "hunt2",
        '": 4821',
        "8675309",
    )
    assert [value for value in secrets if value in written] == []


@rows(
    "files",
    a_switch=release("monitor: {enabled: <<true|false>>}"),
    a_number=release("replicas: <<1|0>>"),
    a_target_path=release("<<true|false>>", targetPath="monitor.enabled"),
    beside_a_password=release("{password: ((tulip|marble)), replicas: <<1|0>>}"),
    a_port_name_that_the_chart_has=release("monitor: {port: metrics}")
    | {
        "charts/web/templates/app.yaml": TEMPLATES["templates/app.yaml"].replace(
            "name: metrics", "name: <<metrics|other>>"
        )
    },
    a_word_that_a_template_compares=release("{mode: watched, replicas: <<1|0>>}")
    | {
        "charts/web/templates/monitor.yaml": MONITOR.replace(
            ".Values.monitor.enabled", '(eq .Values.mode "watched")'
        )
    },
)
def test_a_secret_that_decides_scraping_hides_no_loss(repo, files):
    repo.change(files)
    repo.assert_loses()


def test_a_variable_that_another_object_has_in_the_open_keeps_its_value(repo):
    spec = {
        "sourceRef": OURS,
        "path": "./apps",
        "targetNamespace": "shop",
        "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "held"}]},
    }
    top = manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps", spec=spec)
    app = APP.replace("- port: metrics", "- port: ${PORT}\n    path: /${TOKEN}")
    app = app.replace("spec:\n", "spec:\n  replicas: <<1|0>>\n", 1).replace("  replicas: 1\n", "")
    repo.change({TOP: as_yaml(top, secret(PORT="metrics", TOKEN="tulip")), "apps/app.yaml": app})
    assert "tulip" not in json.dumps(repo.assert_loses())


def test_an_edit_to_a_setting_that_is_not_read_is_unknown(repo):
    template = MONITOR.replace(".Values.monitor.enabled", '(hasPrefix "h" .Values.url)')
    repo.change(release("url: <<http|ftp>>://db") | {"charts/web/templates/monitor.yaml": template})
    repo.assert_unknown("a setting in one of its Secrets changed")


def test_a_new_password_alone_is_no_change(repo):
    repo.change(release("password: ((tulip|marble))"))
    assert repo.diff()["verdict"] == "no changes"


def test_kustomize_copies_no_secrets_value_into_another_object(repo, tmp_path):
    rule = {
        "source": {"kind": "Secret", "name": "held", "fieldPath": "stringData.token"},
        "targets": [
            {
                "select": {"kind": "ServiceMonitor"},
                "fieldPaths": ["spec.endpoints.0.path"],
                "options": {"create": True},
            }
        ],
    }
    files = {
        "kustomization.yaml": "resources: [app.yaml, secret.yaml]\nreplacements: [{path: r.yaml}]",
        "r.yaml": json.dumps([rule]),
        "app.yaml": APP,
        "secret.yaml": as_yaml(secret(token="/tulip-((a|b))")),
    }
    repo.change(under("k", files))
    written = everything_written(repo, tmp_path)
    assert ("it copies a Secret's value" in written, "tulip" in written) == (True, False)


@rows(
    "annotations",
    a_parameter={"prometheus.io/scrape": "true", "prometheus.io/param_token": "tulip-((a|b))"},
    a_new_parameter={
        "prometheus.io/scrape": "true",
        "prometheus.io/((other|param_api_key))": "((x|tulip))",
    },
    in_the_path={"prometheus.io/scrape": "true", "prometheus.io/path": "/m((|?token=tulip))"},
    in_endpoints={native.KEY: "[{port: 9102, params: {token: [tulip-((a|b))]}}]"},
)
def test_a_token_in_an_annotation_is_not_shown(repo, tmp_path, annotations):
    app = as_yaml(APP.split("---\n")[0], service(namespace="default", annotations=annotations))
    stack = "config: {'scrapeplan:sources': [{path: app.yaml}]}"
    repo.change({"app.yaml": app, "Pulumi.yaml": "name: shop", "Pulumi.dev.yaml": stack})
    written = everything_written(repo, tmp_path, "-s", "dev")
    assert "HIDDEN" in written
    for command in (("check",), ("targets", "-o", "json"), ("explain", "service/default/web")):
        code, out, err = repo.run(*command, "-f", "app.yaml")
        assert code in (0, 1), err
        written += out + err
    assert "tulip" not in written
