"""No part is left out in silence, since `pulumi up` would then delete its monitors."""

from pathlib import Path

from scrapeplan.settings import Source
from scrapeplan.sources import trees
from scrapeplan.sources.rendering import layers
from scrapeplan.sources.rendering.session import Session
from tests.builders import rows
from tests.sources.rendering.argocd.test_applications import application_set, of_path
from tests.sources.rendering.changes import APP, URL, write

FLUX = """\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: teams, namespace: flux-system}
spec: {path: ./teams, sourceRef: {kind: GitRepository, name: flux-system}}
"""
GENERATOR = f"git: {{repoURL: {URL}, files: [{{path: 'teams/*/app.json'}}]}}"


def holding(**source):
    inventory = layers.read(Session(), Source(**source), Path(), trees.current())
    return [each.reason for each in inventory.unread if each.holds_deletions]


@rows(
    ("top", "submodule"),
    in_the_folder=("", "top/cart"),
    for_flux=(FLUX, "teams/cart"),
    for_an_application=(of_path("teams/cart"), "teams/cart"),
    below_an_application=(of_path("teams", "    directory: {recurse: true}"), "teams/cart"),
    for_a_generator=(application_set(GENERATOR, "a", "b"), "teams/cart"),
)
def test_a_submodule_that_is_not_checked_out(repo, top, submodule):
    modules = f'[submodule "cart"]\n\tpath = {submodule}\n'
    write({"top/app.yaml": APP, "top/top.yaml": top, ".gitmodules": modules})
    Path(submodule).mkdir(parents=True)
    (reason,) = holding(gitops="top")
    assert (submodule in reason, "not checked out" in reason) == (True, True)
    write({f"{submodule}/README.md": "Cart"})
    assert holding(gitops="top") == []


RELEASE, APPLICATION = ("helm.toolkit.fluxcd.io", "HelmRelease"), ("argoproj.io", "Application")
KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")


@rows(
    "api_version, kind, meant",
    a_letter_less=("helm.toolkit.fluxcd.io/v2", "HelmRelese", RELEASE),
    lower_case=("argoproj.io/v1alpha1", "application", APPLICATION),
    full_width=("argoproj.io/v1alpha1", "\uff21pplication", APPLICATION),
    in_the_group=("kustomize.toolkit.flux.io/v1", "Kustomization", KUSTOMIZATION),
    a_word_less=("kustomize.fluxcd.io/v1", "Kustomization", KUSTOMIZATION),
    the_group_of_its_source=("source.toolkit.fluxcd.io/v2", "HelmRelease", RELEASE),
    no_version=("helm.toolkit.fluxcd.io", "HelmRelease", RELEASE),
    the_products_name=("argocd.io/v1alpha1", "Application", APPLICATION),
    flux_1=("helm.fluxcd.io/v1", "HelmRelease", None),
    another_kind_of_argo=("argoproj.io/v1alpha1", "AppProject", None),
    a_source_of_flux=("source.toolkit.fluxcd.io/v1", "HelmRepository", None),
    a_namesake_of_another_group=("app.k8s.io/v1beta1", "Application", None),
    one_of_crossplane=("applications.argocd.crossplane.io/v1alpha1", "Application", None),
    an_input_of_a_set=("fluxcd.controlplane.io/v1", "ResourceSetInputProvider", None),
)
def test_a_slip_in_the_type_of_a_part(repo, api_version, kind, meant):
    part = f"apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: web}}\n"
    write({"top/app.yaml": APP, "top/top.yaml": part})
    assert holding(gitops="top") == [
        f"{right.lower()}/default/web is not rendered: its type {api_version} {kind} is unknown. "
        f"Write the kind {right}, in the group {group}"
        for group, right in ([meant] if meant else [])
    ]


def test_a_file_that_may_not_be_read(repo, tmp_path):
    write({"top/app.yaml": APP, tmp_path / "other.yaml": APP})
    Path("top/link.yaml").symlink_to(tmp_path / "other.yaml")
    assert holding(gitops="top") == [
        "top/link.yaml is not rendered: top/link.yaml leads outside the repository, "
        "so it is not read"
    ]


def test_an_app_of_apps_may_have_deployed_to_any_cluster(repo):
    web = of_path("apps").replace("in-cluster", "eu")
    write({"top/web.yaml": web, "top/root.yaml": of_path("gone", name="root"), "apps/a.yaml": APP})
    assert holding(gitops="top", destination="eu") == [
        "application/default/root is not rendered: its path gone is not a folder"
    ]
