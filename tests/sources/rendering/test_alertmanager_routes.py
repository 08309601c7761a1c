"""Alertmanager's routes come through each renderer and its cache, and its URLs do not."""

import base64
import json
import textwrap

from tests.alertmanagers import HOOK, TOKEN, alertmanager, config
from tests.builders import as_yaml, manifest, rows
from tests.sources.rendering.changes import place, under, write

# The route on line 6 is refused, so that `check` has to say where it is.
FILE = f"""\
route:
  receiver: on-call-pager
  routes:
    - matchers: [severity=page]
      receiver: on-call-pager
    - receiver: undefined-receiver
receivers:
  - name: on-call-pager
    webhook_configs: [{{url: "{HOOK}"}}]
"""
SECRET = """\
apiVersion: v1
kind: Secret
metadata: {name: alertmanager-main, namespace: monitoring}
"""
PLAIN = f"{SECRET}stringData:\n  alertmanager.yaml: |\n{textwrap.indent(FILE, '    ')}"
ALERTMANAGER = as_yaml(alertmanager())
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: alerting\nversion: 1.0.0\n",
    "values.yaml": f"config:\n{textwrap.indent(FILE, '  ')}",
    "templates/alertmanager.yaml": ALERTMANAGER,
    "templates/team.yaml": as_yaml(config(webhook={"url": f"{HOOK}/team"})),
    "templates/secret.yaml": SECRET
    + "data:\n  alertmanager.yaml: {{ toYaml .Values.config | b64enc }}\n",
}
GENERATOR = """\
resources: [alertmanager.yaml]
secretGenerator:
  - name: alertmanager-main
    namespace: monitoring
    files: [alertmanager.yaml=routes.txt]
    options: {disableNameSuffixHash: true}
"""
OURS = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
RELEASE = manifest(
    *("helm.toolkit.fluxcd.io/v2", "HelmRelease", "alerting"),
    spec={
        "chart": {"spec": {"chart": "chart", "sourceRef": OURS}},
        "postRenderers": [{"kustomize": {"images": [{"name": "a", "newTag": "b"}]}}],
    },
)


@rows(
    "files, source, line, is_cached",
    helm=(under("chart", CHART), "--helm=chart", "chart/values.yaml:7", True),
    flux=(
        under("chart", CHART) | {"prod/release.yaml": as_yaml(RELEASE)},
        "--gitops=prod",
        "chart/values.yaml:7",
        True,
    ),
    kustomize=(
        {
            "prod/kustomization.yaml": "resources: [all.yaml]",
            "prod/all.yaml": f"{PLAIN}---\n{ALERTMANAGER}",
        },
        "--kustomize=prod",
        "prod/all.yaml:11",
        False,
    ),
    secret_generator=(
        {
            "prod/kustomization.yaml": GENERATOR,
            "prod/alertmanager.yaml": ALERTMANAGER,
            "prod/routes.txt": FILE,
        },
        "--kustomize=prod",
        "prod/routes.txt:6",
        False,
    ),
)
def test_routes_are_read_and_located(repo, tmp_path, files, source, line, is_cached):
    write(files)
    first, second = (repo.run("check", source, "-o", "json") for _ in range(2))
    cache = (tmp_path / "scrapeplan_cache").rglob("*.json")
    cached = "".join(path.read_text() for path in cache)
    findings = json.loads(first[1])["findings"]

    assert [(finding["check"], place(finding)) for finding in findings] == [
        ("alertmanager/config-refused", line)
    ]
    assert second == first
    assert ("undefined-receiver" in cached) == is_cached
    for start in range(3):
        assert base64.b64encode(TOKEN[start : start + 9].encode()).decode() not in cached
    assert TOKEN not in first[1] + first[2] + cached


def test_a_route_that_flux_fills_from_a_secret_is_not_judged(repo):
    values = manifest("v1", "Secret", "held", stringData={"values.yaml": CHART["values.yaml"]})
    spec = RELEASE["spec"] | {"valuesFrom": [{"kind": "Secret", "name": "held"}]}
    write(under("chart", CHART) | {"prod/release.yaml": as_yaml(RELEASE | {"spec": spec}, values)})
    code, out, err = repo.run("check", "--gitops=prod", "-o", "json")

    assert (code, json.loads(out)["findings"]) == (0, []), err
