"""Accounts for each changed path that no source read: it is no input to a cluster, or unknown."""

import json
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import FieldPath, Location
from scrapeplan.repository_settings import RepositorySettings
from scrapeplan.settings import PulumiSource
from scrapeplan.sources import non_inputs
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.discovery import pulumi_programs
from scrapeplan.sources.rendering.discovery.pulumi_programs import Project, Projects
from scrapeplan.sources.rendering.records import RenderError, changed_paths
from scrapeplan.sources.rendering.repository import (
    MANIFEST_SUFFIXES,
    Repository,
    folders_above,
    is_within,
    join,
    parent,
)

_TERRAFORM_SUFFIXES = (".tf", ".tofu", ".tf.json", ".tfvars", ".tftpl", ".hcl")
_TERRAFORM_PROVIDER = re.compile(
    r'(?m)^\s*(resource|provider) +"(kubernetes|helm|kubectl|kustomization|flux|argocd)(_\w+)?"'
)
_TERRAFORM_MODULE = re.compile(r'(?m)^\s*module +"')
_SCRIPTS = re.compile(
    r"(?i).*\.(sh|bash|zsh|fish|ps1|bat|mk|just)|(gnu)?makefile.*|\.?justfile|tiltfile"
    r"|taskfile.*\.ya?ml"
)
_DEPLOYING_COMMAND = re.compile(
    r"(?i)\b(helm(file)?\W.*\b(install|upgrade|uninstall|apply|sync)"
    r"|(kubectl|oc)\W.*\b(apply|create|patch|replace|delete|label|annotate|scale|set)"
    r"|kustomize\W+edit)\b"
)
_SPEAKS_OF_SCRAPING = re.compile(r"(?i)metrics|prometheus|scrap(e|ing)|monitor|exporter")
_JSONNET_FILES = re.compile(r".*\.(jsonnet|libsonnet)|jsonnetfile(\.lock)?\.json")
_PACKAGE_FILES = (
    *("package.json", "go.mod", "pyproject.toml", "setup.py", "Cargo.toml", "pom.xml"),
    *("build.gradle", "build.gradle.kts", "Gemfile", "composer.json", "mix.exs"),
)
_JSON_FILE_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.json\b")
_DEPLOYMENT_PATH = re.compile(
    r"(?i)values|deploy|helm|chart|k8s|kube|manifest|cluster|infra|overlay|(\b|_)env|prod|stag"
)
_DEPLOYMENT_KEY = re.compile(r'(?i)"(apiVersion|namespace|replica\w*|targets|expr|\w*ports?)" *:')
# These kinds make no pod, admit no scrape and hold no credentials. An Ingress is not among them,
# since a Probe may select it.
_KINDS_UNRELATED_TO_SCRAPING = {
    *("PodDisruptionBudget", "HorizontalPodAutoscaler", "VerticalPodAutoscaler", "PriorityClass"),
    *("PersistentVolume", "PersistentVolumeClaim", "StorageClass", "VolumeSnapshotClass"),
    *("IngressClass", "GatewayClass", "Gateway", "HTTPRoute", "GRPCRoute", "ReferenceGrant"),
}
_OUTPUT_FOLDERS = ("manifests", "generated", "rendered", "compiled", "output", "out", "dist")
_IN_PROGRAM = "this file changed, and it is part of a program that makes Kubernetes objects"
_NOT_READ = "this file changed, and no entry point that was found reads it"


def unaccounted(
    settings: RepositorySettings,
    base: Repository,
    head: Repository,
    changed: Collection[str],
    used: Collection[str],
    projects: Projects,
    previewed: Sequence[PulumiSource],
) -> list[Unread]:
    """Returns a record for each changed path that may reach a cluster and that no source read.

    `used` are the paths that the sources read on either side. All paths start at the root.
    """
    change = _ChangedTrees(base.tracked(), head.tracked(), changed, used, projects)
    unread = []
    for path in sorted(changed):
        if settings.ignores(path) or not (doubt := _reason_to_report(path, change)):
            continue
        setting: str | None = f"ignore: [{json.dumps(_as_pattern(path))}]"
        readers = projects.reading(path) if doubt in (_IN_PROGRAM, _NOT_READ) else []
        seen = {source.pulumi for source in previewed if projects.goes_into(path, source)}
        unseen = [project for project in readers if project.folder not in seen]
        if readers and not unseen:
            continue
        if previewable := [project for project in unseen if project.pulumi_yaml is not None]:
            doubt, setting = _how_to_preview(path, previewable, settings, head)
        location = Location(head.name_of(path), _first_changed_line(path, change))
        unread.append(Unread(location, doubt, setting=setting))
    return unread


def _how_to_preview(
    path: str, projects: Sequence[Project], settings: RepositorySettings, head: Repository
) -> tuple[str, str | None]:
    """Returns a reason with the flags that review a file's programs, and the setting that would."""
    flags, to_list = [], {}
    for project in projects:
        listed = settings.pulumi.get(project.folder, ())
        # A listed stack may have its organization in front.
        by_name = {stack.rpartition("/")[2]: stack for stack in listed}
        name = project.stack_files.get(path) or next(iter(by_name), project.likeliest_stack)
        folder = os.path.relpath(head.folder / project.folder)
        flags.append(PulumiSource(pulumi=folder, stack=by_name.get(name or "", name)).flags)
        if name not in by_name:
            to_list[project.folder] = [*listed, name or "STACK"]
    review = f"Review it with `scrapeplan diff {' '.join(flags)}`"
    if to_list:
        return f"{_IN_PROGRAM}. {review}", f"pulumi: {json.dumps(to_list)}"
    why = "A listed program is not run for an untrusted change, or before the base lists it"
    return f"{_IN_PROGRAM}. {why}. {review}", None


@dataclass(frozen=True)
class _ChangedTrees:
    """Both sides of a change, the paths that differ, and the paths that a source read."""

    base: Repository
    head: Repository
    changed: Collection[str]
    used: Collection[str]
    projects: Projects

    @property
    def sides(self) -> tuple[Repository, Repository]:
        return self.base, self.head

    def texts(self, path: str) -> tuple[str, str]:
        """Returns a file's text before and after. It is empty where there is none to read."""
        return listing.text_of(self.base, path), listing.text_of(self.head, path)

    def has_file(self, path: str) -> bool:
        with suppress(RenderError):
            return any(side.is_file(path) for side in self.sides)
        return False

    @cached_property
    def files(self) -> set[str]:
        """The working tree's files, and the changed files of the base."""
        return {*listing.files_in(self.head), *self.changed}

    @cached_property
    def used_folders(self) -> set[str]:
        """The folders that hold a file which a source read, at any depth."""
        return {folder for path in self.used for folder in folders_above(path)}

    @cached_property
    def terraform_modules(self) -> set[str]:
        """The folders whose Terraform code uses a Kubernetes or Helm provider."""
        code = (path for path in self.files if path.endswith((".tf", ".tofu")))
        return {parent(path) for path in code if self.mentions(path, _TERRAFORM_PROVIDER)}

    @cached_property
    def json_named_by_deployers(self) -> set[str]:
        """The names of JSON files in scripts, Terraform, Jsonnet and whatever else may deploy."""
        deployers = (path for path in self.files if not non_inputs.is_no_input(path))
        texts = (text for path in deployers for text in self.texts(path) if ".json" in text)
        return {name for text in texts for name in _JSON_FILE_NAME.findall(text)}

    def mentions(self, path: str, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern occurs in a file on either side."""
        return any(map(pattern.search, self.texts(path)))


def _reason_to_report(path: str, change: _ChangedTrees) -> str | None:
    """Returns why a changed path may bear on scraping, or None if it is accounted for."""
    # A source reads the file that a link leads to, so it never reads the link itself.
    if any(side.is_link(path) for side in change.sides):
        doubt = "this link changed, and whatever follows it may now find other files"
        return None if non_inputs.is_no_input(path) else doubt
    if path in change.used:
        return None
    if _is_kubernetes_program(path, change):
        return _IN_PROGRAM
    if non_inputs.is_no_input(path):
        return None
    if not change.has_file(path):
        return "this submodule moved to another commit, and it is not checked out at both"
    if path.endswith(_TERRAFORM_SUFFIXES):
        doubt = "this Terraform code changed, and it uses a Kubernetes or Helm provider"
        return doubt if _is_kubernetes_terraform(path, change) else None
    if _is_script(path, change):
        doubt = "this script deploys to a cluster, and what it deploys may have changed"
        return doubt if _changes_a_deployment(*change.texts(path)) else None
    if output := _committed_jsonnet_output(path, change):
        is_stale = path.endswith((".jsonnet", ".libsonnet")) and output.isdisjoint(change.changed)
        return "this Jsonnet changed, and its committed output did not" if is_stale else None
    if _has_only_moved(path, change):
        return None
    if path.endswith(MANIFEST_SUFFIXES) and (
        _changes_only_images_and_resources(path, change)
        or _has_only_unrelated_kinds(path, change)
        or _is_application_data(path, change)
    ):
        return None
    return _NOT_READ


def _is_kubernetes_program(path: str, change: _ChangedTrees) -> bool:
    """Returns whether a file is code, settings or dependencies of Pulumi or cdk8s for a cluster."""
    # Values and manifests are left to the rules for such files, which know harmless edits.
    is_own_kind = pulumi_programs.is_code_or_settings(path) or non_inputs.is_no_input(path)
    projects = change.projects
    return projects.is_kubernetes_code(path) or (is_own_kind and bool(projects.reading(path)))


def _is_kubernetes_terraform(path: str, change: _ChangedTrees) -> bool:
    """Whether a Terraform file is in, or may feed, a module with a Kubernetes or Helm provider."""
    if parent(path) in change.terraform_modules:
        return True
    # Variables, templates and calls of modules may feed a module in any other folder.
    may_feed_others = not path.endswith((".tf", ".tofu")) or any(
        change.mentions(sibling, _TERRAFORM_MODULE)
        for sibling in change.files
        if parent(sibling) == parent(path) and sibling.endswith((".tf", ".tofu"))
    )
    return may_feed_others and bool(change.terraform_modules)


def _is_script(path: str, change: _ChangedTrees) -> bool:
    is_task = path.lower().startswith((".taskfiles/", ".task/")) and path.endswith(".yaml")
    has_shebang = any(text.startswith("#!") for text in change.texts(path))
    return is_task or has_shebang or bool(_SCRIPTS.fullmatch(posixpath.basename(path)))


def _changes_a_deployment(old_script: str, new_script: str) -> bool:
    """Returns whether an edit is to a command that deploys, or speaks of scraping beside one."""
    old_commands, new_commands = (set(_commands(script)) for script in (old_script, new_script))
    if not any(map(_DEPLOYING_COMMAND.search, old_commands | new_commands)):
        return False
    return any(
        _DEPLOYING_COMMAND.search(command) or _SPEAKS_OF_SCRAPING.search(command)
        for command in old_commands ^ new_commands
    )


def _commands(script: str) -> Iterator[str]:
    """Yields a script's lines, with continued lines joined and without comments."""
    for line in script.replace("\\\n", " ").splitlines():
        if not line.lstrip().startswith("#"):
            yield " ".join(line.split())


def _committed_jsonnet_output(path: str, change: _ChangedTrees) -> set[str]:
    """Returns the manifests that a file's Jsonnet project generates and that a source read."""
    is_jsonnet = bool(_JSONNET_FILES.fullmatch(posixpath.basename(path)))
    folders = folders_above(path)
    projects = [folder for folder in folders if change.has_file(join(folder, "jsonnetfile.json"))]
    # Jsonnet imports data files too, such as a list of versions.
    if not is_jsonnet and all(project == "." for project in projects):
        return set()
    homes = [*projects, parent(path)] if is_jsonnet else projects
    outputs = [join(home, name) for home in homes for name in _OUTPUT_FOLDERS]
    outputs += [posixpath.splitext(path)[0] + suffix for suffix in MANIFEST_SUFFIXES]
    return {used for used in change.used if any(is_within(used, output) for output in outputs)}


def _has_only_moved(path: str, change: _ChangedTrees) -> bool:
    """Returns whether an unread file moved, unchanged, along with the files that are read."""
    name, texts = posixpath.basename(path), change.texts(path)
    if not any(texts) or all(texts) or parent(path) not in change.used_folders:
        return False
    return any(
        change.texts(other) == texts[::-1]
        for other in change.changed
        if posixpath.basename(other) == name
        and other not in change.used
        and parent(other) in change.used_folders
    )


def _changes_only_images_and_resources(path: str, change: _ChangedTrees) -> bool:
    """Returns whether a YAML or JSON file differs only in layout, images or requested resources."""
    with suppress(RenderError):
        old, new = (side.data(path) if side.is_file(path) else [] for side in change.sides)
        return all(map(_is_image_or_resource, changed_paths(old, new))) or not any((*old, *new))
    return False


def _has_only_unrelated_kinds(path: str, change: _ChangedTrees) -> bool:
    """Returns whether a manifest could not affect scraping, whoever may apply it."""
    with suppress(RenderError):
        documents = [
            document
            for side in change.sides
            if side.is_file(path)
            for document in side.data(path)
            if document
        ]
        kinds = {
            str(document.get("kind")) if isinstance(document, dict) else ""
            for document in documents
        }
        return kinds <= _KINDS_UNRELATED_TO_SCRAPING and not change.mentions(
            path, _SPEAKS_OF_SCRAPING
        )
    return False


def _is_application_data(path: str, change: _ChangedTrees) -> bool:
    """Returns whether a file is JSON among a program's source, with no sign that it is deployed.

    Like the source, such a file reaches a cluster only inside an image.
    """
    if not path.endswith(".json") or _DEPLOYMENT_PATH.search(path):
        return False
    folders = folders_above(path)
    packages = (
        folder
        for folder in folders
        if any(change.has_file(join(folder, name)) for name in _PACKAGE_FILES)
    )
    package = next(packages, None)
    if package is None or change.projects.reading(path):
        return False
    if not change.projects.by_folder.keys().isdisjoint(folders):
        return False
    # The package itself may well hold a folder of manifests beside its source.
    is_among_manifests = not change.used_folders.isdisjoint(folders[: folders.index(package)])
    if is_among_manifests or parent(path) in map(parent, change.used):
        return False
    # A file past the size limit has no text, so nothing is known of it.
    if not any(change.texts(path)):
        return False
    if change.mentions(path, _SPEAKS_OF_SCRAPING) or change.mentions(path, _DEPLOYMENT_KEY):
        return False
    return posixpath.basename(path) not in change.json_named_by_deployers


def _is_image_or_resource(field: FieldPath) -> bool:
    is_image = field[-1:] == ("image",) or field[-2:] in (("image", "tag"), ("image", "digest"))
    return is_image or field[-3:-1] in (("resources", "requests"), ("resources", "limits"))


def _first_changed_line(path: str, change: _ChangedTrees) -> int | None:
    old_lines, new_lines = (text.splitlines() for text in change.texts(path))
    pairs = zip(old_lines, new_lines, strict=False)
    differing = (number for number, (old, new) in enumerate(pairs, 1) if old != new)
    return next(differing, min(len(old_lines) + 1, len(new_lines))) or None


def _as_pattern(path: str) -> str:
    """Returns the line of a .gitignore that matches this path alone."""
    return "/" + re.sub(r"[\\*?\[]| $", r"\\\g<0>", path)
