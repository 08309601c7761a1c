import base64

from scrapeplan.sources import manifests
from tests.builders import as_yaml, deployment, manifest, rows

JOBS = "- job_name: vms\n  static_configs: [{targets: ['192.0.2.1:9100']}]\n"
ENCODED = base64.b64encode(JOBS.encode()).decode()


def custom(api_version, kind, **spec):
    return manifest(api_version, kind, "a", spec=spec)


def passed_over(tmp_path, file, content):
    (tmp_path / "app.yaml").write_text(as_yaml(deployment()))
    (tmp_path / file).write_text(as_yaml(content))
    return manifests.read(str(tmp_path)).passed_over


@rows(
    "file, content, expected",
    kustomization=("kustomization.yaml", "resources: [app.yaml]", [("kustomization", True)]),
    patch=("a.yaml", "- {op: remove, path: /spec}", [("patch", True)]),
    values=("values-prod.yaml", "a: 1", [("values file", True)]),
    values_by_content=("prod.yaml", "serviceMonitor: {enabled: true}", [("values file", True)]),
    docker_compose=("docker-compose.yaml", "services: {prometheus: {}}", [("document", False)]),
    values_of_services=("prod.yaml", "services: {prometheus: {}}", [("values file", True)]),
    prometheus_yml=("a.yaml", JOBS, [("document", True)]),
    other_tools_settings=("renovate.json", '{"extends": []}', [("document", False)]),
    helm_release=(
        "a.yaml",
        custom("helm.toolkit.fluxcd.io/v2", "HelmRelease"),
        [("HelmRelease", True)],
    ),
    application=("a.yaml", custom("argoproj.io/v1alpha1", "Application"), [("Application", True)]),
    pod_template=(
        "a.yaml",
        custom("example.com/v1", "App", template={"spec": {"containers": []}}),
        [("App", True)],
    ),
    own_monitor=("a.yaml", custom("example.com/v1", "Db", enablePodMonitor=True), [("Db", True)]),
    certificate=("a.yaml", custom("cert-manager.io/v1", "Certificate"), [("Certificate", False)]),
    autoscaler=(
        "a.yaml",
        custom("autoscaling/v2", "HorizontalPodAutoscaler"),
        [("HorizontalPodAutoscaler", False)],
    ),
    jobs_in_a_secret=(
        "a.yaml",
        manifest("v1", "Secret", "a", data={"a": ENCODED}),
        [("Secret", True)],
    ),
    values_in_a_config_map=(
        "a.yaml",
        manifest("v1", "ConfigMap", "a", data={"values.yaml": "a: 1"}),
        [("ConfigMap", True)],
    ),
    plain_secret=(
        "a.yaml",
        manifest("v1", "Secret", "a", data={"a": "not base64"}),
        [("Secret", False)],
    ),
)
def test_what_may_bear_on_scraping(tmp_path, file, content, expected):
    found = passed_over(tmp_path, file, content)
    assert [(each.what, each.concern is not None) for each in found] == expected


def test_only_the_content_counts_as_a_change(tmp_path):
    def digest(text):
        return passed_over(tmp_path, "values.yaml", text)[0].digest

    assert digest("a: 1\nb: 2") == digest("# Sorted.\nb: 2\na: 1") != digest("a: 1\nb: 3")
