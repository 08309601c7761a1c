"""Runs `helm template`, as for a cluster that has the Prometheus Operator."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import program_output, programs, secrets
from scrapeplan.sources.rendering.deployers import secret_placeholders
from scrapeplan.sources.rendering.helm import hooks
from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.records import BrokenError, Rendered, RenderError, digest
from scrapeplan.sources.rendering.remote import cache
from scrapeplan.sources.rendering.repository import objects_of
from scrapeplan.sources.rendering.session import Session

KUBE_VERSION = "1.34.0"
# A chart may ask for a group, or for a kind in it. Helm alone knows only the built-in groups.
API_VERSIONS = sorted(
    {
        name
        for version, kind in (
            *((known.api_version, known.name) for known in kinds.KINDS.values()),
            ("policy/v1", "PodDisruptionBudget"),
        )
        if version != kinds.KINDS["Monitor"].api_version
        # Charts detect OpenShift, Istio and others by their groups, so no other one is claimed.
        and (not kinds.is_custom(version) or version.startswith(kinds.OPERATOR))
        for name in (version, f"{version}/{kind}")
    }
)
# Helm adds this label when it installs an object, so `helm template` does not show it.
MANAGED_BY_HELM = {"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}}

_SOURCE = re.compile(r"(?m)^# Source: [^/\n]*/(.*)$")
_PLACE = re.compile(r"[^/\s(]*/((?:charts/[^/\s]+/)*templates/[^\s:]+)(?::(\d+))?")


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a chart sees of the cluster. Helm adds the built-in API groups."""

    # Each is GROUP/VERSION or GROUP/VERSION/KIND.
    api_versions: tuple[str, ...] = tuple(API_VERSIONS)
    kube_version: str = KUBE_VERSION


@dataclass(frozen=True, slots=True)
class Release:
    """The name, namespace, values and options with which a chart is rendered."""

    name: str
    namespace: str
    # The content of each values file. A later one wins.
    values: Sequence[bytes] = ()
    # Such as --set, each with its value after "=".
    flags: Sequence[str] = ()
    # For --set-file: the content under each key.
    files: Mapping[str, bytes] = field(default_factory=dict)
    capabilities: Capabilities = Capabilities()
    # Whether the files in the chart's crds/ folder are applied.
    includes_crds: bool = True
    # False if the output is applied as plain manifests, among which a hook is an ordinary object.
    runs_hooks: bool = True


def render(
    session: Session, chart: Chart, release: Release, inputs: Sequence[str] = ()
) -> list[Rendered]:
    """Returns the release's objects. `inputs` are its values files, the strongest first.

    An object that names no namespace is left so, since a patch would see it that way.
    """
    if session.dry_run:
        words = " ".join([release.name, release.namespace, *release.flags]).encode()
        session.dry_run.inputs += [*chart.files.values(), *release.values, *release.files.values()]
        session.dry_run.inputs.append(words)
        return []
    values = [
        session.masks.unmask_for_chart(content, lambda: chart.for_helm().values())
        for content in release.values
    ]
    release = replace(release, values=values)
    command = [
        *programs.helm(session),
        *("template", "--skip-tests", f"--namespace={release.namespace}"),
        f"--kube-version={release.capabilities.kube_version}",
        *(f"--api-versions={name}" for name in release.capabilities.api_versions),
        *(["--include-crds"] if release.includes_crds else []),
        *release.flags,
    ]
    request = [release.name, command[1:], list(release.values), dict(release.files)]
    key = digest(programs.identity(session, command[0]), dict(chart.files), request)
    # Values and helpers come before the other templates, where an edit is seldom a cause.
    own = sorted(
        chart.paths.values(), key=lambda path: (not path.endswith("values.yaml"), path.count("/"))
    )
    shaping = (*inputs, *own)

    def run() -> tuple[list[Any], bool]:
        objects = _objects(_template(session, command, chart, release))
        bodies = secrets.without_secret_values([body for _, body in objects])
        # A chart may repeat a password that it generates, or that plain values give it.
        shows_secret = secrets.occur_in(bodies, secrets.values_of(body for _, body in objects))
        named = [[name, body] for (name, _), body in zip(objects, bodies, strict=True)]
        return named, not shows_secret

    def again(i: int) -> tuple[Json, Json]:
        """Returns object number `i` from the first run of Helm and from a second, uncached run."""
        second = session.once(f"again {key}", lambda: run()[0])
        is_alike = len(second) == len(pairs) and second[i][0] == pairs[i][0]
        return pairs[i][1], (second if is_alike else pairs)[i][1]

    pairs = cache.rendered(session, key, run)
    return [
        Rendered(body, _template_file(chart, name), shaping, template=name, again=partial(again, i))
        for i, (name, body) in enumerate(pairs)
        if not release.runs_hooks or hooks.stays_deployed(body)
    ]


def _template(session: Session, command: list[str], chart: Chart, release: Release) -> str:
    """Runs Helm on a copy of the chart and its values, and returns what it prints."""
    files = {f"chart/{name}": content for name, content in chart.for_helm().items()}
    files |= {f"values-{i}.yaml": content for i, content in enumerate(release.values)}
    files |= {f"file-{i}": content for i, content in enumerate(release.files.values())}
    with session.staged(files) as folder:
        flags = [f"--values={folder}/values-{i}.yaml" for i in range(len(release.values))]
        flags += [f"--set-file={key}={folder}/file-{i}" for i, key in enumerate(release.files)]
        env = programs.helm_environment(folder)
        try:
            return programs.run(
                session, [*command, *flags, "--", release.name, f"{folder}/chart"], env
            )
        except BrokenError as error:
            message = programs.in_one_line(str(error), session)
            place = _PLACE.search(message)
            file = _template_file(chart, place[1]) if place else None
            line = int(place[2]) if place and place[2] else None
            # The real value of a stand-in might have passed the chart's schema or its checks.
            texts = (content.decode(errors="replace") for content in release.values)
            kind = RenderError if any(map(secret_placeholders.has_stand_in, texts)) else BrokenError
            raise kind(f"helm says: {message}", file, line) from error


def _objects(output: str) -> list[tuple[str, Json]]:
    """Returns each object in Helm's output, with the name of its template."""
    try:
        parsed = program_output.parse(output)
    except documents.DocumentError as error:
        raise BrokenError(f"what helm printed cannot be read: {error.problem}") from error
    return [
        (source[1] if (source := _SOURCE.search(document.text)) else "", body)
        for document in parsed
        for body in objects_of(document.data)
    ]


def _template_file(chart: Chart, template: str) -> str | None:
    """Returns the repository's path of a template that Helm names, if that is unambiguous.

    Helm calls a subchart by its name or alias, which its folder need not have.
    """
    if template in chart.paths or not template.startswith("charts/"):
        return chart.paths.get(template)
    inner = template.split("/", 2)[-1]
    alike = [
        v for k, v in chart.paths.items() if k.startswith("charts/") and k.endswith(f"/{inner}")
    ]
    return alike[0] if len(alike) == 1 else None
