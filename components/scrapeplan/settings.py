"""A stack's settings: the `scrapeplan:*` keys of its stack file."""

import shlex
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from scrapeplan.errors import suggestion
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.endpoints import MonitorFields, Tuning
from scrapeplan.intents.probing import Prober
from scrapeplan.intents.records import Attach
from scrapeplan.intents.values import Count, Duration, LabelKey, LabelValue, Namespace, Word
from scrapeplan.inventory import ownership
from scrapeplan.inventory.istio.injection import Injection
from scrapeplan.inventory.resources import Json
from scrapeplan.parsing.validation import Model, refuse
from scrapeplan.policy.config import AnnotationPrivileges, Policies

Layout = Literal["per-subject", "shared"]


def _known_convention(name: str) -> str:
    """Returns the name of an annotation convention, such as prometheus.io. Refuses any other."""
    known = [convention.name for convention in CONVENTIONS]
    if name not in known:
        raise refuse(f'"{name}" is not a convention', suggestion(name, known))
    return name


def _known_check(name: str, info: ValidationInfo) -> str:
    """Refuses an id that no check has.

    Checks are declared in higher layers, so whoever reads a stack file passes the function
    `all_checks` in pydantic's validation context.
    """
    if info.context and name not in (known := info.context["all_checks"]()):
        raise refuse(f'"{name}" is not a check', suggestion(name, known))
    return name


def _valid_owner(name: str) -> str:
    if name in ("", ownership.UNCLAIMED):
        raise refuse(f'"{name}" cannot be an owner', "Choose a name that no other stack uses.")
    return name


def _unreserved_label(key: str) -> str:
    if key == ownership.OWNER_LABEL:
        raise refuse("reserved", "Use the setting `owner`.")
    return key


class Source(Model):
    """Where objects come from. Paths are relative to Pulumi.yaml."""

    path: Word | None = None
    kustomize: Word | None = None
    helm: Word | None = None
    gitops: Word | None = None
    # A line for the shell, or a program and its arguments.
    command: Word | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    cluster: bool = False
    allow_empty: bool = False
    default_namespace: Namespace = "default"
    # For `path`: its hand-written monitors are applied.
    manage: bool = False
    # For `helm`.
    values: tuple[Word, ...] = ()
    release: Word | None = None
    # For `gitops`: only what is deployed to this cluster, by its name or URL.
    destination: Word | None = None
    # Parts that need not be rendered, by name or pattern.
    skip: tuple[Word, ...] = ()

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        """Refuses a source with no kind or several, or with a field of another kind."""
        given = (self.path, self.kustomize, self.helm, self.gitops, self.command)
        if self.cluster + sum(value is not None for value in given) != 1:
            fix = "Give one of `path`, `kustomize`, `helm`, `gitops`, `command` or `cluster: true`."
            raise refuse("is not one source", fix)
        kind_of_field = {
            "values": "helm",
            "release": "helm",
            "destination": "gitops",
            "manage": "path",
        }
        for name, kind in kind_of_field.items():
            if getattr(self, name) and getattr(self, kind) is None:
                raise refuse(f"is only for a `{kind}` source", "Remove it.", name)
        if self.skip and not self.is_rendered:
            raise refuse("is only for a source that is rendered", "Remove it.", "skip")
        return self

    @property
    def is_rendered(self) -> bool:
        """Whether a program produces the objects, unlike with plain files or the cluster."""
        return not self.cluster and self.path is None

    @property
    def target(self) -> str:
        """The path, chart or command line."""
        command = " ".join(self.command) if isinstance(self.command, tuple) else self.command
        return self.path or self.kustomize or self.helm or self.gitops or command or ""

    @property
    def flags(self) -> str:
        """The source as the command line names it."""
        kinds = {
            "-f": self.path,
            "-k": self.kustomize,
            "--helm": self.helm,
            "--gitops": self.gitops,
        }
        pairs = [*kinds.items(), ("--release", self.release)]
        pairs += [("--values", file) for file in self.values]
        return " ".join(f"{flag} {shlex.quote(value)}" for flag, value in pairs if value)


class PulumiSource(Source):
    """A Pulumi program, which is previewed.

    A stack's `sources` cannot name one: `pulumi up` would run other programs, and would write
    monitors for what they have not deployed.
    """

    # The folder with its Pulumi.yaml.
    pulumi: Word
    # None stands for the selected stack.
    stack: Word | None = None
    # False for a program that the change leaves alone. Its state then stands for both sides.
    is_previewed: bool = True
    # Only what goes to the cluster of the Kubernetes provider with this name.
    provider: Word | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        return self

    @property
    def is_rendered(self) -> bool:
        """Returns False, since a program has no version in each tree: its base is its state."""
        return False

    @property
    def target(self) -> str:
        return self.pulumi

    @property
    def flags(self) -> str:
        pairs = {"": self.pulumi, "-stack": self.stack, "-provider": self.provider}.items()
        return " ".join(f"--pulumi{flag} {shlex.quote(value)}" for flag, value in pairs if value)


class EndpointDefaults(Tuning, MonitorFields):
    """Used where an intent is silent. Relabelings go before the intent's own."""

    @cached_property
    def for_endpoints(self) -> Json:
        """The defaults that are set, and that go on each endpoint of a monitor."""
        return self.given(*Tuning.model_fields)

    @cached_property
    def for_monitors(self) -> Json:
        """The defaults that are set, and that go on a monitor's spec."""
        return self.given(*MonitorFields.model_fields)


class AnnotationJobs(Model):
    """How `prometheus.io/*` is scraped, for each of the prometheus chart's jobs.

    Relabelings take the place of the chart's: they start from a target that has only `job`.
    """

    pods: Tuning | None = None
    pods_slow: Tuning | None = None
    services: Tuning | None = None
    services_slow: Tuning | None = None
    probes: Tuning | None = None

    @model_validator(mode="after")
    def _probes_do_not_honor_labels(self) -> Self:
        if self.probes and self.probes.honor_labels is not None:
            raise refuse("a Probe has no such field", "Remove it.", "probes", "honorLabels")
        return self


class DeletionGuard(Model):
    """A run stops if it would lose more monitors than both of these allow."""

    max_count: Count = 5
    max_percent: Annotated[float, Field(ge=0, le=100)] = 20
    accept: Word | None = None
    # `watch` adds up what its runs have lost within this time.
    window: Duration = "1h"


class Settings(Model):
    sources: tuple[Source, ...] = Field(min_length=1)
    namespaces: Annotated[tuple[Namespace, ...], Field(min_length=1)] | None = None
    conventions: tuple[Annotated[str, AfterValidator(_known_convention)], ...] = (
        "scrapeplan",
        "rancher",
        "prometheus.io",
    )
    labels: Literal["convention", "native"] = "convention"
    layout: Layout = "per-subject"
    attach: Attach = "name"
    skip_covered: bool = True
    # A stack always has an owner. None means that there is no stack.
    owner: Annotated[LabelValue, AfterValidator(_valid_owner)] | None = None
    monitor_labels: (
        dict[Annotated[LabelKey, AfterValidator(_unreserved_label)], LabelValue] | None
    ) = None
    endpoint_defaults: EndpointDefaults = Field(default_factory=EndpointDefaults)
    annotation_jobs: AnnotationJobs = Field(default_factory=AnnotationJobs)
    prober: Prober | None = None
    istio_injection: Injection = "auto"
    # None acts as False, and also gives a finding that suggests the setting where Istio is present.
    hide_from_istio: bool | None = None
    # Files with plain Prometheus jobs that also run, relative to Pulumi.yaml.
    scrape_configs: tuple[Word, ...] = ()
    # Jobs that rules may read, though no target in the input has them.
    external_jobs: tuple[Word, ...] = ()
    cluster_uid: Word | None = None
    deletion_guard: DeletionGuard = Field(default_factory=DeletionGuard)
    release: tuple[Namespace, ...] = ()
    policies: Policies | None = None
    annotation_privileges: AnnotationPrivileges = Field(default_factory=AnnotationPrivileges)
    # Severities by check id, in place of the checks' own. "ignore" turns a check off: YAML would
    # read "off" as false.
    checks: dict[
        Annotated[str, AfterValidator(_known_check)], Literal["error", "warning", "info", "ignore"]
    ] = Field(default_factory=dict)

    def manages(self, namespace: str) -> bool:
        """Returns whether the namespace is in scope for the stack, and is not being released."""
        in_scope = self.namespaces is None or namespace in self.namespaces
        return in_scope and namespace not in self.release
