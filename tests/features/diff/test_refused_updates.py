"""An update of an immutable field is an error, and the rest of the change is applied without it."""

import json

from scrapeplan.inventory.resources import dotted
from scrapeplan.pipeline import refused_updates
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources.rendering.deployers import recreation
from scrapeplan.sources.rendering.records import Rendered
from tests.builders import (
    as_yaml,
    deployment,
    inventory,
    live_cluster,
    manifest,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.custom_workloads import custom
from tests.immutable_updates import UPDATES, binding, claims, stateful_set

OLD, NEW = deployment(), deployment(labels={"app": "cart"})


def refused_fields(old, new, cluster=None):
    settings = Settings.model_validate({"sources": [{"path": "app.yaml"}]})
    live = None if cluster is None else live_cluster(*cluster)
    base, head = (Inputs(settings, inventory(body), live) for body in (old, new))
    return [
        dotted(refusal.path)
        for refusal in refused_updates.with_refused_updates(head, base).sources.refusals
    ]


def marked(body, **metadata):
    return body | {"metadata": body["metadata"] | metadata}


@rows("old, new, field", **UPDATES)
def test_what_the_api_server_refuses(old, new, field):
    assert refused_fields(old, new) == ([field] if field else [])


SYNC_OPTIONS, FLUX_FORCE = "argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/force"


@rows(
    "metadata, is_refused",
    flux_annotation=({"annotations": {FLUX_FORCE: "enabled"}}, False),
    flux_label=({"labels": {FLUX_FORCE: "Enabled"}}, False),
    flux_disabled=({"annotations": {FLUX_FORCE: "disabled"}}, True),
    argo_force=({"annotations": {SYNC_OPTIONS: "Replace=true, Force=true"}}, False),
    argo_replace_alone=({"annotations": {SYNC_OPTIONS: "Replace=true"}}, True),
    hook=({"annotations": {"helm.sh/hook": "pre-upgrade"}}, False),
    by_hand=({"annotations": {"scrapeplan/silence": "input/refused"}}, False),
    export=({"uid": "1"}, False),
)
def test_an_object_that_is_recreated(metadata, is_refused):
    assert refused_fields(OLD, marked(NEW, **metadata)) == ["spec.selector"] * is_refused


@rows(
    "old, new, cluster, expected",
    more_disk_alone=(
        stateful_set(volumeClaimTemplates=claims()),
        stateful_set(volumeClaimTemplates=claims("2Gi")),
        None,
        [],
    ),
    the_allocated_address_perhaps=(service(), service(clusterIP="10.96.0.77"), None, []),
    a_placeholder=(OLD, deployment(labels={"app": "${APP}"}), None, []),
    openkruise=(custom("stateful_set"), custom("stateful_set", labels={"app": "cart"}), None, []),
    the_cluster_has_the_old_one=(OLD, NEW, [OLD], ["spec.selector"]),
    the_cluster_has_the_new_one=(OLD, NEW, [NEW], []),
    the_cluster_has_none=(OLD, NEW, [], []),
)
def test_an_error_needs_evidence(old, new, cluster, expected):
    assert refused_fields(old, new, cluster) == expected


FLUX = ("kustomize.toolkit.fluxcd.io/v1", "Kustomization")
ARGO = ("argoproj.io/v1alpha1", "Application")


@rows(
    "deployer, spec, body, expected",
    flux=(FLUX, {}, NEW, False),
    flux_with_force=(FLUX, {"force": True}, NEW, True),
    argo_with_replace=(ARGO, {"syncPolicy": {"syncOptions": ["Replace=true"]}}, NEW, False),
    argo_and_a_binding=(ARGO, {}, binding("RoleBinding"), True),
)
def test_a_deployer_that_recreates(deployer, spec, body, expected):
    parent = Rendered(manifest(*deployer, "shop", spec=spec))
    assert recreation.is_recreated(Rendered(body, parents=(parent,))) == expected


def report(capsys, monkeypatch, folder, base, head):
    """The JSON of `diff` for two folders of plain files, with no stack."""
    for name, objects in (("base", base), ("head", head)):
        (folder / name).mkdir()
        (folder / name / "app.yaml").write_text(as_yaml(*objects))
    monkeypatch.chdir(folder / "head")
    return json.loads(scrapeplan(capsys, "diff", "-f", ".", "--base", "../base", "-o", "json")[1])


def test_the_service_moves_on_and_the_deployment_does_not(capsys, monkeypatch, tmp_path):
    base = [OLD, service(), service_monitor()]
    head = [NEW, service(selector={"app": "cart"}), service_monitor()]
    found = report(capsys, monkeypatch, tmp_path, base, head)
    (error,) = (finding for finding in found["findings"] if finding["check"] == "input/refused")
    assert (found["verdict"], len(found["targets"]["removed"])) == ("blocked", 1)
    assert (error["file"], error["line"], error["message"]) == (
        "app.yaml",
        7,
        "the API server refuses it: spec.selector is immutable, so the object stays as it is",
    )


def test_a_refused_update_that_nothing_follows_loses_no_target(capsys, monkeypatch, tmp_path):
    others = [service(), service_monitor()]
    found = report(capsys, monkeypatch, tmp_path, [OLD, *others], [NEW, *others])
    checks = [finding["check"] for finding in found["findings"]]
    assert (checks, found["targets"]["removed"]) == (["input/refused"], [])
