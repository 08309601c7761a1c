"""The settings of the Argo CD that manages an Application, as far as the repository has them.

They are looked for among the rendered objects first. Argo CD is often installed by hand from a
folder that no Application deploys, so the repository's other files count if those have none.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from scrapeplan.inventory.resources import Ref, as_text, as_texts
from scrapeplan.parsing import regexes
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.argocd import globs
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.records import Rendered, RenderError, mapping
from scrapeplan.sources.rendering.repository import objects_of

GROUP = "argoproj.io"
WATCHED_NAMESPACES = "application.namespaces"

_SETTINGS, _PARAMETERS = "argocd-cm", "argocd-cmd-params-cm"
_TRACKING_METHOD = "application.resourceTrackingMethod"
_LABEL_KEY = "application.instanceLabelKey"
_NEW_GLOBBING = "applicationsetcontroller.enable.new.git.file.globbing"
_HIDDEN_FOLDERS = "reposerver.include.hidden.directories"
_KEYS = (WATCHED_NAMESPACES, _TRACKING_METHOD, _LABEL_KEY, _NEW_GLOBBING, _HIDDEN_FOLDERS)
# Words that a file must have to configure Argo CD, to register a cluster or to define a plugin.
_CONFIGURES = re.compile(r"argocd-cm|argoproj\.io/secret-type|onfigManagementPlugin|\bcmp:")
_SAMPLES = re.compile(r"(^|/)(tests?|testdata|examples?|samples?|docs?|archived?)/")


@dataclass(frozen=True, slots=True)
class Installation:
    """With no settings in the repository, these are the defaults of Argo CD 3."""

    # The namespace of Argo CD itself.
    namespace: str
    # The label that Argo CD sets to the Application's name on each object, if it uses one.
    tracking_label: str | None = None
    has_new_file_globbing: bool = False
    lists_hidden_folders: bool = False
    # The files that hold the settings.
    files: tuple[str, ...] = field(default=(), compare=False)


@dataclass(slots=True)
class _Configuration:
    """What the repository says about the Argo CD in one namespace."""

    values: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def watches(self, namespace: str) -> bool:
        patterns = (entry.strip() for entry in self.values.get(WATCHED_NAMESPACES, "").split(","))
        return any(_namespace_matches(namespace, pattern) for pattern in patterns if pattern)


def of(context: DeployerContext) -> Installation:
    """Returns the settings for the Application or ApplicationSet that is being rendered."""
    own_namespace = context.about.ref.namespace

    def find(objects: Mapping[Ref, Rendered]) -> Installation:
        by_namespace = _configurations(context, objects)
        watchers = [name for name, config in by_namespace.items() if config.watches(own_namespace)]
        home = own_namespace if own_namespace in by_namespace or not watchers else watchers[0]
        config = by_namespace.get(home, _Configuration())
        label = config.values.get(_LABEL_KEY) or "app.kubernetes.io/instance"
        return Installation(
            home,
            label if "label" in config.values.get(_TRACKING_METHOD, "") else None,
            config.values.get(_NEW_GLOBBING) == "true",
            config.values.get(_HIDDEN_FOLDERS) == "true",
            tuple(config.files),
        )

    return context.derive(find)


def watches(context: DeployerContext, namespace: str, parents: Iterable[Rendered]) -> bool | None:
    """Returns whether an Argo CD acts on Applications in a namespace, or None if nothing tells.

    `parents` are the objects that lead to those Applications.
    """
    parent_namespaces = {parent.ref.namespace for parent in parents if _is_application(parent)}

    def find(objects: Mapping[Ref, Rendered]) -> bool | None:
        by_namespace = _configurations(context, objects)
        if namespace in by_namespace or any(
            config.watches(namespace) for config in by_namespace.values()
        ):
            return True
        if _has_signs_of_argo(namespace, objects):
            return None
        if parent_namespaces:
            in_charge = [by_namespace[name] for name in parent_namespaces if name in by_namespace]
        else:
            # An Application in a file with no namespace is applied to one that we cannot know.
            is_clear = len(by_namespace) == 1 and namespace != "default"
            in_charge = list(by_namespace.values()) if is_clear else []
        return False if any(WATCHED_NAMESPACES in config.values for config in in_charge) else None

    return True if namespace in parent_namespaces else context.derive(find)


def configuration_files(context: DeployerContext) -> list[str]:
    """Returns the repository's YAML files that may configure Argo CD, whatever deploys them."""
    repository = context.repository

    def search() -> list[str]:
        paths = listing.files_in(repository) if repository.is_git else []
        return [
            path
            for path in paths
            if path.endswith((".yaml", ".yml"))
            and not _SAMPLES.search(path)
            and _CONFIGURES.search(listing.text_of(repository, path))
        ]

    return context.session.once(f"argocd configuration {repository.folder}", search)


def objects_in_files(
    context: DeployerContext, is_wanted: Callable[[Rendered], bool]
) -> Iterator[Rendered]:
    """Yields the wanted objects of `configuration_files`, unrendered. Other clusters get none."""
    if context.about.destination:
        return
    for path in configuration_files(context):
        with suppress(RenderError):
            bodies = list(objects_of(context.repository.tracked().data(path)))
            wanted = list(filter(is_wanted, (Rendered(body, path) for body in bodies)))
            # A file that counts as used is no entry point, so one with other objects must not.
            if wanted and all(body["kind"] in ("ConfigMap", "Secret") for body in bodies):
                context.repository.read(path)
            yield from wanted


def _configurations(
    context: DeployerContext, objects: Mapping[Ref, Rendered]
) -> dict[str, _Configuration]:
    """Returns the settings of each Argo CD in the repository, by its namespace."""
    resources = [objects[ref] for ref in objects if _is_configuration(ref)]
    if not any(resource.ref.kind == "ConfigMap" for resource in resources):
        resources += objects_in_files(context, lambda resource: _is_configuration(resource.ref))
    by_namespace = defaultdict[str, _Configuration](_Configuration)
    for resource in resources:
        # A Kustomize patch may leave the namespace to its kustomization.
        config = by_namespace[resource.ref.namespace or "argocd"]
        config.values |= {
            key: value or config.values.get(key, "") for key, value in _read(resource)
        }
        config.files += filter(None, [resource.file, *resource.inputs])
    return dict(by_namespace)


def _is_configuration(ref: Ref) -> bool:
    """Whether an object is argocd-cm, argocd-cmd-params-cm or the operator's ArgoCD."""
    return ref.name in (_SETTINGS, _PARAMETERS) if ref.kind == "ConfigMap" else ref.kind == "ArgoCD"


def _read(resource: Rendered) -> Iterable[tuple[str, str]]:
    """Returns the settings of one of Argo CD's ConfigMaps, or of its operator's ArgoCD object."""
    data = mapping(resource.body, "data")
    if resource.ref.name == _PARAMETERS:
        data = {WATCHED_NAMESPACES: ""} | data
    if resource.ref.kind == "ArgoCD":
        spec = mapping(resource.body, "spec")
        data = {
            _TRACKING_METHOD: spec.get("resourceTrackingMethod"),
            _LABEL_KEY: spec.get("applicationInstanceLabelKey"),
            WATCHED_NAMESPACES: ",".join(as_texts(spec.get("sourceNamespaces"))) or None,
        } | mapping(spec, "extraConfig")
    return [(key, as_text(data[key])) for key in _KEYS if data.get(key) is not None]


def _has_signs_of_argo(namespace: str, objects: Mapping[Ref, Rendered]) -> bool:
    """Returns whether the namespace may be watched although no ConfigMap says so."""
    for ref, resource in objects.items():
        # An AppProject lies in the namespace of its Argo CD.
        if ref.kind == "AppProject" and ref.namespace == namespace:
            return True
        # An Application in the namespace has installed the Argo CD whose settings these are.
        if _is_configuration(ref) and any(
            _is_application(parent) and parent.ref.namespace == namespace
            for parent in resource.lineage()
        ):
            return True
        is_controller = ref.name.endswith("application-controller")
        if is_controller and "--application-namespaces" in str(resource.body):
            return True
    return False


def _is_application(resource: Rendered) -> bool:
    return (resource.group, resource.ref.kind) == (GROUP, "Application")


def _namespace_matches(namespace: str, pattern: str) -> bool:
    """Whether an entry of `application.namespaces`, a glob or a /regex/, matches."""
    if len(pattern) > 1 and pattern.startswith("/") and pattern.endswith("/"):
        regex = f".*(?:{pattern[1:-1]}).*"
        # Argo CD's regexes can do more than RE2. One that we cannot run may match.
        return regexes.syntax_error(regex) is not None or bool(regexes.matcher(regex)(namespace))
    return globs.matches_name(namespace, pattern)
