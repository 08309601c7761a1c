from pathlib import Path

import pytest
import yaml

from scrapeplan.features.importing import handing_over
from scrapeplan.inventory.resources import Resource
from scrapeplan.sources import inline_credentials, reading
from scrapeplan.sources.cluster.api import StatusError
from tests.builders import as_yaml, probe, rows, scrapeplan, service_monitor

FILE = Path("monitors/shop/servicemonitor-web.yaml")
MANAGED = {"path": "monitors", "manage": True}


class Cluster:
    server = "https://127.0.0.1:1"

    def __init__(self):
        self.objects, self.refusals, self.labelled, self.is_changed = [], {}, [], False

    def list(self, kind, namespace, selector):
        if kind in self.refusals:
            raise StatusError(self.refusals[kind], "Refused.", "unable to parse requirement")
        return [
            each
            for each in self.objects
            if each["kind"] == kind and namespace in (None, each["metadata"]["namespace"])
        ]

    def patch_metadata(self, ref, as_read, metadata):
        if ref.name in self.refusals:
            raise StatusError(self.refusals[ref.name], "Refused.", "a webhook denied it")
        self.labelled += [] if self.is_changed else [(ref.name, metadata["labels"])]
        return not self.is_changed


def configure(*sources, **settings):
    config = {f"scrapeplan:{k}": v for k, v in ({"sources": [*sources]} | settings).items()}
    Path("Pulumi.dev.yaml").write_text(yaml.safe_dump({"config": config}))


def with_metadata(**fields):
    body = service_monitor()
    return body | {"metadata": body["metadata"] | fields}


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("Pulumi.yaml").write_text("name: shop\n")
    configure(MANAGED)
    found = Cluster()
    found.objects = [service_monitor()]
    monkeypatch.setattr(reading, "connect", lambda: found)
    return found


@pytest.fixture
def run(capsys):
    return lambda *arguments: scrapeplan(capsys, "import", "-s", "dev", *arguments)


def files():
    return sorted(str(e) for e in Path("..").rglob("*") if e.is_file() and "Pulumi" not in e.name)


def test_the_file_is_clean_and_only_yes_labels(cluster, run):
    notes = {"team": "shop", "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    added = {"uid": "1", "resourceVersion": "2", "generation": 3, "finalizers": ["a/b"]}
    labels = {"app.kubernetes.io/instance": "k8s", "on": "no", "version": "1.10"}
    live = with_metadata(labels=labels, annotations=notes, managedFields=[], **added)
    cluster.objects = [live | {"status": {"bindings": []}}]

    assert run()[:2] == (0, f"wrote {FILE} for servicemonitor/shop/web\n")
    expected = service_monitor(labels=labels, annotations={"team": "shop"})
    assert (yaml.safe_load(FILE.read_text()), cluster.labelled) == (expected, [])
    assert run("--yes")[:2] == (
        0,
        f"kept {FILE} for servicemonitor/shop/web\n"
        "labelled servicemonitor/shop/web with scrapeplan/owner=unclaimed\n",
    )
    assert cluster.labelled == [("web", {"scrapeplan/owner": "unclaimed"})]


@rows("flags", looking=[], labelling=["--yes"])
def test_it_says_what_deletes_an_imported_monitor_and_how_to_give_one_back(cluster, run, flags):
    cluster.objects = [service_monitor()]
    said = run(*flags)[2]
    assert "deleting its file or running `pulumi destroy` deletes it from the cluster" in said
    assert "move its file to a source without `manage: true` and run `pulumi up`" in said


@rows(
    "metadata, reason",
    helm=(
        {"annotations": {"meta.helm.sh/release-name": "a"}},
        "Helm owns it, as its annotation meta.helm.sh/release-name says",
    ),
    helm_template=(
        {"labels": {"app.kubernetes.io/managed-by": "Helm"}},
        "Helm owns it, as its label app.kubernetes.io/managed-by says",
    ),
    argo_cd=(
        {"annotations": {"argocd.argoproj.io/tracking-id": "a"}},
        "Argo CD owns it, as its annotation argocd.argoproj.io/tracking-id says",
    ),
    argo_cd_2=(
        {"managedFields": [{"manager": "argocd-controller"}]},
        "Argo CD owns it, as its field manager argocd-controller says",
    ),
    flux=(
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "a"}},
        "Flux owns it, as its label kustomize.toolkit.fluxcd.io/name says",
    ),
    a_controller=(
        {"ownerReferences": [{"kind": "Cluster", "name": "db"}]},
        "a controller owns it, for cluster/db",
    ),
    another_stack=({"labels": {"scrapeplan/owner": "them"}}, 'it belongs to the owner "them"'),
    this_stack=({"labels": {"scrapeplan/owner": "shop.dev"}}, "this stack has it already"),
    generated=(
        {"annotations": {"scrapeplan/subject": "deployment/web"}},
        "scrapeplan generated it for deployment/web",
    ),
    going=({"deletionTimestamp": "2026-01-01T00:00:00Z"}, "it is being deleted"),
    a_path_as_its_name=({"name": "../../../web"}, "its name is not one that Kubernetes allows"),
)
def test_what_is_not_free_is_passed_over_with_the_reason(cluster, run, metadata, reason):
    cluster.objects = [with_metadata(**metadata)]
    name = metadata.get("name", "web")
    assert run("--yes")[:2] == (0, f"passed over servicemonitor/shop/{name}: {reason}\n")
    assert (files(), cluster.labelled) == ([], [])


def test_a_file_with_other_content_is_not_overwritten(cluster, run):
    FILE.parent.mkdir(parents=True)
    FILE.write_text("# notes\n")
    assert f"{FILE} exists and does not hold it" in run("--yes")[1]
    assert (FILE.read_text(), cluster.labelled) == ("# notes\n", [])


def test_a_link_does_not_lead_out_of_the_folder(cluster, run):
    Path("../outside").mkdir()
    Path("monitors").mkdir()
    FILE.parent.symlink_to("../../outside")
    assert "is a link that leads out of monitors" in run("--yes")[1]
    assert (files(), cluster.labelled) == ([], [])


def test_a_monitor_that_has_a_file_is_handed_over_to_it(cluster, run):
    Path("monitors").mkdir()
    Path("monitors/all.yaml").write_text(as_yaml(service_monitor(sampleLimit=5)))
    assert "its file differs from the cluster" in run("--yes")[1]
    assert (files(), len(cluster.labelled)) == (["../project/monitors/all.yaml"], 1)


def test_the_longest_names_get_a_file_each(cluster, run):
    cluster.objects = [with_metadata(name="a" * 252 + last) for last in "bc"]
    assert (run()[0], len(files())) == (0, 2)


@rows(
    "settings, arguments, expected",
    all=({}, [], ["a", "b"]),
    the_stacks=({"namespaces": ["a"]}, [], ["a"]),
    not_the_released=({"release": ["a"]}, [], ["b"]),
    one=({}, ["-n", "b"], ["b"]),
)
def test_namespaces(cluster, run, settings, arguments, expected):
    configure(MANAGED, **settings)
    cluster.objects = [service_monitor(namespace=each) for each in "ab"]
    run(*arguments)
    assert [Path(each).parent.name for each in files()] == expected


@rows(
    "sources, arguments, expected",
    nothing_is_managed=([{"path": "monitors"}], [], "such as {path: monitors, manage: true}"),
    only_a_file_is=([{"path": "a.yaml", "manage": True}], [], "no source is a folder"),
    two_folders=([MANAGED, {"path": "b", "manage": True}], [], "manages: b, monitors."),
    another_folder=([MANAGED], ["--into", "monitors/../b"], "Give --into"),
    a_hidden_folder=([MANAGED], ["--into", "monitors/.old"], "Give --into"),
    another_namespace=([MANAGED], ["-n", "other"], "does not have the namespace other"),
    no_namespace=([MANAGED], ["-n", "../a"], "is not a namespace name"),
    an_empty_selector=([MANAGED], ["-l", ""], "--selector is empty"),
)
def test_bad_input(run, sources, arguments, expected):
    configure(*sources, namespaces=["shop"])
    code, _, said = run("--yes", *arguments)
    assert (code, expected in said, files()) == (2, True, [])


def test_into_chooses_a_folder(run):
    configure(MANAGED, {"path": "b", "manage": True})
    run("--into", "b/new")
    assert files() == ["../project/b/new/shop/servicemonitor-web.yaml"]


def test_a_forbidden_kind_is_named_and_a_missing_crd_is_not(cluster, run):
    cluster.refusals = {"Probe": 403, "ScrapeConfig": 404}
    assert run()[1].splitlines() == [
        "passed over probes: the cluster forbids that list",
        f"wrote {FILE} for servicemonitor/shop/web",
    ]


def test_a_monitor_that_changes_meanwhile_is_not_labelled(cluster, run):
    cluster.is_changed = True
    code, _, said = run("--yes")
    assert (code, "servicemonitor/shop/web" in said) == (4, True)


def test_a_refused_label_stops_no_other(cluster, run):
    cluster.objects, cluster.refusals = [service_monitor(name) for name in "ab"], {"a": 403}
    code, _, said = run("--yes")
    assert (code, "servicemonitor/shop/a: a webhook denied it" in said) == (4, True)
    assert [name for name, _ in cluster.labelled] == ["b"]


def endpoint(**fields):
    return service_monitor(endpoints=[fields])


@rows(
    "body, expected",
    references=(endpoint(basicAuth={"password": {"name": "a", "key": "password"}}), None),
    a_token_file=(endpoint(bearerTokenFile="/run/token", params={"module": ["a"]}), None),
    a_proxy=(endpoint(proxyUrl="http://me:hunter2@proxy"), ("endpoints", 0, "proxyUrl")),
    a_parameter=(endpoint(params={"token": ["a"]}), ("endpoints", 0, "params", "token", 0)),
    a_relabeling=(
        endpoint(relabelings=[{"targetLabel": "__param_token", "replacement": "a"}]),
        ("endpoints", 0, "relabelings", 0, "replacement"),
    ),
    a_copied_label=(
        endpoint(relabelings=[{"targetLabel": "__param_token", "replacement": "$1"}]),
        None,
    ),
    a_probes_parameter=(
        probe(spec={"params": [{"name": "token", "values": ["a"]}]}),
        ("params", 0, "values", 0),
    ),
)
def test_credentials_in_a_monitor_are_pointed_out(cluster, run, body, expected):
    found = inline_credentials.in_monitor(Resource.of(body))
    assert found == ([("spec", *expected)] if expected else [])
    cluster.objects = [body]
    assert ("may hold a credential" in run()[1]) == bool(expected)


def test_only_what_a_file_decides_is_handed_over():
    def entry(manager, fields, **rest):
        return {"manager": manager, "fieldsV1": fields, **rest}

    finalizers = {"f:finalizers": {'v:"a/b"': {}}}
    status = entry("operator", {"f:status": {}}, subresource="status")
    entries = [
        entry("kubectl", {"f:spec": {"f:selector": {}}, "f:metadata": {"f:labels": {"f:a": {}}}}),
        entry("script", {"f:spec": {"f:sampleLimit": {}}, "f:metadata": finalizers}),
        status,
    ]
    *others, ours = handing_over.metadata_patch(Resource.of(with_metadata(managedFields=entries)))[
        "managedFields"
    ]
    assert others == [entry("script", {"f:metadata": finalizers}), status]
    assert (ours["manager"], ours["operation"]) == ("scrapeplan", "Apply")
    assert ours["fieldsV1"] == {
        "f:spec": {"f:selector": {}, "f:sampleLimit": {}},
        "f:metadata": {"f:labels": {"f:a": {}}},
    }
