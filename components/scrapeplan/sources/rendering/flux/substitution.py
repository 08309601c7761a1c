"""A Kustomization's `postBuild`, as SubstituteVariables in fluxcd/pkg/kustomize applies it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from pydantic import Field

from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import secrets, unknown_values
from scrapeplan.sources.rendering.deployers.context import BOOTSTRAP, DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.flux import envsubst
from scrapeplan.sources.rendering.records import (
    RefusedError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    leaves,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository

_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
_VALID_NAME = re.compile(r"[_A-Za-z][_A-Za-z0-9]*")
_STRICT_GATE = re.compile(r"StrictPostBuildSubstitutions=(\w+)")
# An expression as a message quotes it: up to its closing brace, a quote or the end of the line.
_EXPRESSION = re.compile(r"""\$\{[^}\n"'\\]{0,60}\}?""")
_OPT_OUT = f"or annotate the object with `{_SWITCH}: disabled`"


class _VariablesFrom(Spec):
    kind: str
    name: str
    optional: bool = False


class PostBuild(Spec):
    substitute: Json = Field(default_factory=dict)
    substitute_from: tuple[_VariablesFrom, ...] = ()
    substitute_strategy: str = "WithVariables"


@dataclass
class _Variables:
    """The variables of one Kustomization, and a record of those whose value is unknown."""

    values: dict[str, str] = field(default_factory=dict)
    # The ConfigMap or Secret that sets each variable. An inline variable has none.
    origins: dict[str, str] = field(default_factory=dict)
    # Why a ConfigMap or Secret cannot be read here, though the cluster must have it.
    unreadable: RenderError | None = None
    # An optional ConfigMap or Secret is not in the files, and the cluster may have it.
    lacks_optional: bool = False
    # Whether an unset variable fails the build.
    is_strict: bool = False
    # The variables that were used and whose value is unknown, each with the reason.
    unknown: dict[str, RenderError] = field(default_factory=dict)

    def value_of(self, name: str, has_default: bool) -> str:
        """Returns the text to substitute. An unknown value is recorded, and gets a placeholder."""
        value = self.values.get(name)
        if value is not None and secrets.ENCRYPTED in value:
            self.unknown[name] = RenderError(f"{self.origins.get(name, 'it')} is encrypted")
            return unknown_values.PLACEHOLDER
        if value is None and self.unreadable:
            self.unknown[name] = self.unreadable
            return "" if has_default else unknown_values.PLACEHOLDER
        return value or ""

    def is_surely_unset(self, name: str) -> bool:
        """Whether no ConfigMap or Secret, in the files or only in the cluster, can set it."""
        if not _VALID_NAME.fullmatch(name):
            return True  # Nothing can set `${1}`, not even a Secret that only the cluster has.
        return name not in self.values and not (self.unreadable or self.lacks_optional)


def substitute(
    context: DeployerContext, repository: Repository, post_build: PostBuild, rendering: Rendering
) -> list[RefusedError]:
    """Substitutes the variables in a rendering's objects, and returns what Flux would refuse."""
    variables = _load(context, post_build)
    if not (variables.values or variables.unreadable or post_build.substitute_strategy == "Always"):
        return []
    variables.is_strict = context.derive(_is_strict)
    refusals: list[RefusedError] = []
    built = rendering.objects
    if not all(_opts_out(resource.body) for resource in built):
        refusals += _invalid_names(variables)
    rendering.objects = []
    for resource in built:
        body, faults = _substituted(resource, variables, repository)
        rendering.objects.append(replace(resource, body=body))
        refusals += faults or _faults_in_schema(resource, variables, repository)
    if variables.unknown:
        rendering.unrendered.append(_unknown_values(variables, built))
    return refusals


def _load(context: DeployerContext, post_build: PostBuild) -> _Variables:
    """Reads `substituteFrom` in order, and then the inline variables. A later value wins."""
    variables = _Variables()
    for source in post_build.substitute_from:
        try:
            entries = context.entries(source.kind, source.name, source.optional)
        except RenderError as error:
            variables.unreadable = error
            continue
        variables.lacks_optional |= entries is None
        variables.values |= entries or {}
        variables.origins |= dict.fromkeys(entries or (), f"{source.kind.lower()}/{source.name}")
    for name, value in post_build.substitute.items():
        variables.values[name] = as_text(value)
        variables.origins.pop(name, None)
    variables.values = {name: value.replace("\n", "") for name, value in variables.values.items()}
    return variables


def _is_strict(objects: Mapping[Ref, Rendered]) -> bool:
    """Whether the files show a kustomize-controller that fails on an unset variable.

    The feature gate decides, or else the version: 1.9, which Flux 2.9 ships, is strict by default.
    """
    if controller := objects.get(Ref("Deployment", BOOTSTRAP, "kustomize-controller")):
        settings = json.dumps(mapping(controller.body, "spec", "template", "spec"))
        minor = re.search(r"kustomize-controller:v?1\.(\d+)", settings)
    elif instance := objects.get(Ref("FluxInstance", BOOTSTRAP, "flux")):
        settings = json.dumps(mapping(instance.body, "spec", "kustomize"))
        version = as_text(mapping(instance.body, "spec", "distribution").get("version"))
        minor = re.match(r"v?2\.(\d+)", version)
    else:
        return False
    if gates := _STRICT_GATE.findall(settings):
        return gates[-1].lower() in ("true", "t", "1")
    return minor is not None and int(minor[1]) >= 9


def _opts_out(body: Json) -> bool:
    """Whether a label or an annotation disables substitution for an object."""
    switches = (mapping(body, "metadata", key).get(_SWITCH) for key in ("labels", "annotations"))
    return "disabled" in switches


def _invalid_names(variables: _Variables) -> list[RefusedError]:
    """Returns a refusal for each variable whose name Flux does not accept."""
    fix = "Use only letters, digits and underscores in its name, and no digit first."
    return [
        RefusedError(
            f'Flux refuses the variable "{name}" in {variables.origins.get(name, "postBuild")}', fix
        )
        for name in variables.values
        if not _VALID_NAME.fullmatch(name)
    ]


def _substituted(
    resource: Rendered, variables: _Variables, repository: Repository
) -> tuple[Json, list[RefusedError]]:
    """Returns an object's new body and its faults. One that cannot be substituted is unchanged."""
    if _opts_out(resource.body) or not re.search(r"\$[${]", json.dumps(resource.body)):
        return resource.body, []
    unset: dict[str, None] = {}

    def lookup(name: str, has_default: bool) -> str:
        if not has_default and variables.is_surely_unset(name) and variables.is_strict:
            unset[name] = None
            return unknown_values.PLACEHOLDER
        return variables.value_of(name, has_default)

    # Flux substitutes in the object's YAML text, so `port: ${PORT}` becomes a number.
    text = yaml.dump(
        resource.body, Dumper=_FluxDumper, allow_unicode=True, sort_keys=False, width=-1
    )
    try:
        body = documents.parse(envsubst.expand(text, lookup), last_key_wins=True)[0].data
    except envsubst.ExpressionError as error:
        expression = _EXPRESSION.findall(text, error.offset)[0]
        reason, fix = "Flux cannot parse {}", f"Double the dollar sign, {_OPT_OUT}."
        return resource.body, [_refusal(resource, repository, expression, reason, fix)]
    except documents.DocumentError:
        reason = f"{resource.ref} is not valid YAML once Flux has substituted its variables"
        fix = "Put quotes inside the variable's value, or correct the text around it."
        return resource.body, [RefusedError(reason, fix, resource.file)]
    reason = "Flux substitutes strictly, and nothing sets {}"
    fix = f"Set it in `postBuild`, give it a default, double the dollar sign, {_OPT_OUT}."
    expressions = (re.search(rf"\$\{{#?{name}\b\}}?", text) for name in unset)
    return body, [_refusal(resource, repository, use[0], reason, fix) for use in expressions if use]


def _faults_in_schema(
    resource: Rendered, variables: _Variables, repository: Repository
) -> list[RefusedError]:
    """Returns the faults in a CRD's schema, which only its file has: a build leaves schemas out."""
    if resource.ref.kind != "CustomResourceDefinition" or resource.template or not resource.file:
        return []
    text = repository.contents.get(resource.file, b"").decode(errors="replace")
    if "${" not in text:
        return []
    for written in _documents(text):
        if mapping(written, "metadata").get("name") == resource.ref.name:
            whole = replace(resource, body=resource.body | {"spec": written.get("spec")})
            return _substituted(whole, replace(variables, unknown={}), repository)[1]
    return []


def _documents(text: str) -> list[Any]:
    try:
        return [document.data for document in documents.parse(text, last_key_wins=True)]
    except documents.DocumentError as error:
        raise RenderError(f"the file of a CRD is {error.problem}") from error


def _refusal(
    resource: Rendered, repository: Repository, expression: str, reason: str, fix: str
) -> RefusedError:
    """Returns an error at the line that holds an expression. `reason` has `{}` in its place."""
    # In a Secret, what looks like an expression may be part of a password.
    shown = "an expression" if secrets.is_secret(resource.body) else expression
    reason = f"{reason.format(shown)} in {resource.ref}"
    unescaped = re.compile(rb"(?<!\$)" + re.escape(expression.encode()))
    for file in resource.files():
        content = repository.contents.get(file, b"")
        if use := unescaped.search(content):
            return RefusedError(reason, fix, file, content.count(b"\n", 0, use.start()) + 1)
    return RefusedError(reason, fix)


def _unknown_values(variables: _Variables, built: list[Rendered]) -> Unrendered:
    """Returns the doubt about unknown variables. An edit to any field that uses one touches it."""
    names = sorted(variables.unknown)
    uses = [
        (resource.ref, path, text)
        for resource in built
        for path, text in leaves(resource.body)
        if isinstance(text, str) and any(f"${{{name}" in text for name in names)
    ]
    cause = next(iter(variables.unknown.values()))
    shown = ", ".join(f"${{{name}}}" for name in names[:5])
    doubt = cause.reworded(f"the value of {shown} is unknown, since {cause}")
    return Unrendered("", doubt, digest(uses, {name: variables.values.get(name) for name in names}))


class _FluxDumper(yaml.CSafeDumper):
    """Quotes text that has a `$` as Flux does, since the quotes decide what a value turns into."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style: str | None = '"'
        if "$" in text:
            style = "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_FluxDumper.add_representer(str, _FluxDumper.represent_text)
