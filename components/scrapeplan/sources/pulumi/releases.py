"""A `helm.v3.Release`, as Pulumi's Kubernetes provider installs it.

A Release registers no objects, so both sides are rendered with our Helm. The provider has already
merged `valueYamlFiles` into `values`, and filled in the name, the namespace and the version. A
provider whose own settings are unknown, as when its cluster changes, does none of that.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from scrapeplan.findings.wording import some
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import FieldPath, Json, Ref, as_text, dotted
from scrapeplan.sources import git, trees
from scrapeplan.sources.pulumi import history, urns
from scrapeplan.sources.pulumi.records import Program, StackResource
from scrapeplan.sources.rendering import outputs, unknown_values
from scrapeplan.sources.rendering.blame import lines
from scrapeplan.sources.rendering.blame.lines import LineEdit
from scrapeplan.sources.rendering.helm import chart_repositories, charts, helm_template
from scrapeplan.sources.rendering.helm.chart_repositories import Remote
from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.records import (
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    changed_paths,
    in_namespace,
    json_bytes,
    leaves,
    mapping,
    merged,
)
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree

# No part of a release can be rendered while one of these inputs is unknown as a whole.
_NEEDED_INPUTS = ("name", "namespace", "chart", "version", "repositoryOpts", "values")
_UNCERTAIN_CHART = (
    "its chart may have changed since it was deployed, and no commit here is known to have the "
    "deployed one. Give --base with the commit that does"
)

# Renders one side of a Release from its chart's address or path.
_Renderer = Callable[[StackResource, Remote | Path], Rendering]


def render(
    session: Session,
    program: Program,
    old: StackResource | None,
    new: StackResource | None,
    base: Tree | None,
) -> tuple[Rendering, Rendering]:
    """Returns the objects of a Release in the state and in the preview."""
    new = new and _with_identity(new, old)
    latest = new or old
    assert latest is not None
    # The provider takes one input for the hooks of an install, and another for those of an upgrade.
    skips_hooks = latest.inputs.get("disableWebhooks") is True and (
        old is None or latest.inputs.get("disableCRDHooks") is True
    )

    used_charts: list[Chart] = []

    def install(resource: StackResource, chart: Chart, values: Json) -> list[Rendered]:
        namespace = as_text(resource.inputs.get("namespace")) or resource.namespace or "default"
        release = helm_template.Release(
            as_text(resource.inputs.get("name")),
            namespace,
            [json_bytes(values)],
            ["--no-hooks"] if skips_hooks else [],
            includes_crds=resource.inputs.get("skipCrds") is not True,
        )
        return [
            replace(
                obj, body=merged(in_namespace(obj.body, namespace), helm_template.MANAGED_BY_HELM)
            )
            for obj in helm_template.render(session, chart, release)
        ]

    def deployed(old: StackResource, source: Remote | Path) -> Rendering:
        if isinstance(source, Remote):
            chart, is_certain = charts.remote(session, source), True
        else:
            chart, is_certain = _deployed_chart(session, program, old, source, base)
        used_charts.append(chart)
        doubt = Unrendered(_name(old), RenderError(_UNCERTAIN_CHART), "", is_partial=True)
        objects = install(old, chart, mapping(old.inputs, "values"))
        return Rendering(objects, [] if is_certain else [doubt])

    def previewed(new: StackResource, source: Remote | Path) -> Rendering:
        if new.inputs.get("valueYamlFiles"):
            raise RenderError("the preview knows neither its provider nor its values files")
        if isinstance(source, Remote):
            chart = charts.remote(session, source)
        else:
            chart = _local_chart(session, source, trees.working())
        used_charts.append(chart)
        values, old_values = _values_after(old, new), mapping(old and old.inputs, "values")
        return Rendering(_despite_unknown_values(partial(install, new, chart), values, old_values))

    def side(resource: StackResource | None, objects_of: _Renderer) -> Rendering:
        if resource is None:
            return Rendering()
        try:
            _require_renderable(resource.inputs)
            return objects_of(resource, _chart_source(session, program.folder, resource.inputs))
        except RenderError as error:
            return Rendering(unrendered=[Unrendered(_name(resource), error, "")])

    before, after = side(old, deployed), side(new, previewed)
    if before.objects and after.objects and (edits := _edits_between(*used_charts)):
        templates = {obj.file for obj in (*before.objects, *after.objects)}
        for rendering in (before, after):
            rendering.objects = [
                replace(obj, chart_edits=_edits_behind(obj, edits, templates))
                for obj in rendering.objects
            ]
    return before, after


def _with_identity(new: StackResource, old: StackResource | None) -> StackResource:
    """Returns a Release with the name and namespace that its provider would fill in."""
    identity = {"name": urns.parse(new.urn).name.lower()}
    if old:
        identity |= {key: old.inputs[key] for key in ("name", "namespace") if key in old.inputs}
    return replace(new, inputs=identity | new.inputs)


def _edits_between(old: Chart, new: Chart) -> list[LineEdit]:
    """Returns the edited lines of a chart that lies in the repository."""
    return [
        edit
        for name, path in new.paths.items()
        if name in new.files and new.files[name] != old.files.get(name)
        for edit in lines.edits(
            path, *(chart.files.get(name, b"").decode(errors="replace") for chart in (old, new))
        )
    ]


def _edits_behind(
    obj: Rendered, edits: list[LineEdit], templates: set[str | None]
) -> tuple[LineEdit, ...]:
    """Returns the edits to an object's own template, and then those to values and helpers."""
    own = (edit for edit in edits if edit.file == obj.file)
    shared = (e for e in edits if e.file not in templates and not e.file.endswith("Chart.yaml"))
    return (*own, *shared)


def _name(release: StackResource) -> str:
    return f"the Release {urns.parse(release.urn).name}"


def _require_renderable(inputs: Json) -> None:
    """Raises if a Release has an input that keeps every one of its objects from being known."""
    if inputs.get("postrender"):
        raise RenderError("its `postrender` program may change any object, and is not run")
    if unknown := [name for name in _NEEDED_INPUTS if inputs.get(name) == UNKNOWN]:
        raise RenderError(f"the preview does not know its {some(unknown)}")


def _chart_source(session: Session, folder: Path, inputs: Json) -> Remote | Path:
    """Returns a chart's address, or its absolute path, in the provider's order of preference."""
    chart = as_text(inputs.get("chart")).strip()
    repository = as_text(mapping(inputs, "repositoryOpts").get("repo"))
    version = as_text(inputs.get("version")).strip() or (">0.0.0-0" if inputs.get("devel") else "")
    if "://" in chart:
        address = outputs.parse_remote_chart(session, chart)
        is_versioned = address.pin or chart.endswith(".tgz")
        return address if is_versioned else replace(address, version=version)
    if "://" in repository:
        return Remote(repository, chart, version)
    if repository and "/" not in chart:
        chart = f"{repository}/{chart}"
    path = Path(os.path.normpath(folder / chart))
    is_path = chart.startswith(("/", ".")) or chart.count("/") != 1
    if is_path or path.is_file() or (path / "Chart.yaml").exists():
        return path
    alias, _, name = chart.partition("/")
    return Remote(chart_repositories.repository_url(session, alias), name, version)


def _local_chart(session: Session, path: Path, tree: Tree) -> Chart:
    """Returns the chart that a tree has at a path of the working tree."""
    repository, top = outputs.repository_at(session, path, tree)
    return charts.local(session, repository, path.relative_to(top).as_posix())


def _deployed_chart(
    session: Session, program: Program, old: StackResource, path: Path, base: Tree | None
) -> tuple[Chart, bool]:
    """Returns a local chart as it was when the Release was last deployed, and if that is certain.

    The state has only the chart's path. Its files come from the base, or else from the commit
    that the stack's history names.
    """
    top = git.root(program.folder) or program.folder
    path = _in_this_checkout(path, top)
    if base and base.holds(path):
        return _local_chart(session, path, base), True
    update = old.modified and history.update_at(program.stack, program.folder, old.modified)
    commit, committed = update and update.commit, None
    if update and commit and path.is_relative_to(top) and git.has_commit(top, commit):
        with suppress(RenderError):
            committed = _local_chart(session, path, _tree_of(session, top, commit))
        if committed and not (update.is_dirty and path.exists()):
            return committed, True
    current = _local_chart(session, path, trees.working())
    if committed and committed.files == current.files:
        return committed, True
    # No commit is known to have the deployed files. They are still here if they were deployed
    # from this working tree and have not been edited since.
    is_from_here = not commit or [commit] == git.ancestry(top, 1)
    if is_from_here and old.modified and _last_edit(top, path, current) < old.modified.timestamp():
        return current, True
    return committed or current, False


def _in_this_checkout(path: Path, top: Path) -> Path:
    """Maps an absolute path in the checkout that deployed the stack to the same one in `top`."""
    if path.is_relative_to(top):
        return path
    candidates = (top.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next((candidate for candidate in candidates if candidate.exists()), path)


def _last_edit(top: Path, path: Path, chart: Chart) -> float:
    """Returns when a chart's files last changed. A deleted file shows in its folder's time."""
    entries = (path, *path.rglob("*"), *(top / file for file in chart.paths.values()))
    return max(entry.stat().st_ctime for entry in entries if entry.exists())


def _tree_of(session: Session, top: Path, commit: str) -> Tree:
    """Returns the files of a commit, which last as long as the session."""
    folder = session.scratch / f"commit-{commit}"
    absent = session.once(f"export {commit}", lambda: git.export(top, commit, folder))
    return Tree(top, folder, top, tuple(absent), commit=commit)


def _values_after(old: StackResource | None, new: StackResource) -> Json:
    """Returns the values that Helm would use, with a placeholder for each unknown one."""
    values = mapping(new.inputs, "values")
    if old is None or any(old.inputs.get(k) != new.inputs.get(k) for k in ("name", "namespace")):
        return values
    old_values = mapping(old.inputs, "values")
    # `helm upgrade` also keeps the earlier values if it is given none at all.
    is_reused = (new.inputs.get("reuseValues") or not values) and not new.inputs.get("resetValues")
    return merged(old_values, values) if is_reused else values


def _despite_unknown_values(
    install: Callable[[Json], list[Rendered]], values: Json, old_values: Json
) -> list[Rendered]:
    """Returns a release's objects. Raises if an unknown value may decide what is scraped.

    A template may branch on a value and not print it. So the chart is also rendered with the
    unknown values as they were, and with empty ones, and must scrape the same each time.
    """
    unknown = [dotted(path) for path, value in leaves(values) if value == UNKNOWN]
    if not unknown:
        return install(values)
    doubt = f"the preview does not know the value of {some(unknown)}"
    try:
        objects = install(values)
    except RenderError as error:
        raise RenderError(f"{doubt}, which the chart needs") from error
    for guess in (_with_unknown_as(values, old_values), _with_unknown_as(values, None)):
        other = objects
        # A value that the chart refuses would fail `pulumi up`, and so lose no target.
        with suppress(RenderError):
            other = install(guess)
        if changed := _decisive_difference(objects, other):
            raise RenderError(f"{doubt}, and {changed} depends on it")
    return objects


def _with_unknown_as(values: Any, old: Any) -> Any:
    """Returns the values with each unknown one as `old` has it, or empty if `old` is None.

    A value that `old` lacks is left out, so the chart's default holds.
    """
    if isinstance(values, dict):
        return {
            key: _with_unknown_as(value, None if old is None else mapping(old).get(key, {}))
            for key, value in values.items()
            if value != UNKNOWN or old is None or key in mapping(old)
        }
    if isinstance(values, list):
        return [_with_unknown_as(item, None) for item in values]
    if values == UNKNOWN:
        return "" if old is None else old
    return values


def _decisive_difference(objects: list[Rendered], others: list[Rendered]) -> Ref | None:
    """Returns an object whose scraping differs between two renderings, or that only one has."""
    bodies, other_bodies = (
        {obj.ref: obj.body for obj in side if _bears_on_scraping(obj)} for side in (objects, others)
    )
    for ref, body in (other_bodies | bodies).items():
        paths: list[FieldPath] = changed_paths(other_bodies.get(ref), bodies.get(ref))
        if any(path and unknown_values.is_decisive(body, path) for path in paths):
            return ref
    return None


def _bears_on_scraping(obj: Rendered) -> bool:
    """Charts often make a Secret or a ConfigMap only if no value names an existing one."""
    return obj.ref.kind not in ("Secret", "ConfigMap") and unknown_values.must_be_certain(obj.body)
