"""The flags that name sources and say what rendering may do, as one group for every command.

A command declares `options.Files` or `options.Permissions`, and gets a `SourceFlags` in its place.
"""

import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from scrapeplan.errors import InputError
from scrapeplan.reports.text import printable
from scrapeplan.settings import PulumiSource, Source
from scrapeplan.sources import confinement, trees
from scrapeplan.sources.cluster.choice import CURRENT, ClusterChoice
from scrapeplan.sources.rendering.session import Session


@dataclass(frozen=True, slots=True)
class SourceFlags:
    """What the source, cluster and permission flags say. It is false if no flag names a source."""

    sources: tuple[Source, ...] = ()
    session: Session = field(default_factory=Session)
    choice: ClusterChoice = CURRENT

    def __bool__(self) -> bool:
        return bool(self.sources)


def _repeatable_option(*names: str, metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, typer.Option(*names, metavar=metavar, help=text)]


def _boolean_option(name: str, text: str) -> Any:
    return Annotated[bool, typer.Option(name, help=text)]


SOURCES = {
    "path": _repeatable_option(
        "--filename",
        "-f",
        metavar="PATH",
        text="A file, a folder or -, with manifests and specs. Sources can be repeated and mixed, "
        "and replace a stack's own. With none, the repository's entry points are read.",
    ),
    "kustomize": _repeatable_option(
        "--kustomize", "-k", metavar="DIR", text="A kustomization to build."
    ),
    "helm": _repeatable_option(
        "--helm", metavar="CHART", text="A chart to render: a path or a URL."
    ),
    "values": _repeatable_option(
        "--values", metavar="FILE", text="Values for the --helm before it."
    ),
    "release": _repeatable_option(
        "--release", metavar="NAME", text="A name for the --helm before it."
    ),
    "gitops": _repeatable_option(
        "--gitops", metavar="DIR", text="Flux and Argo CD objects, and all that they lead to."
    ),
    "pulumi": _repeatable_option(
        "--pulumi", metavar="DIR", text="A Pulumi program to preview. Its state is its base."
    ),
    "pulumi_stack": _repeatable_option(
        "--pulumi-stack",
        metavar="STACK",
        text="The stack of the --pulumi before it.  [default: the selected one]",
    ),
    "pulumi_provider": _repeatable_option(
        "--pulumi-provider",
        metavar="NAME",
        text="Of the --pulumi before it, only what goes to this provider's cluster.",
    ),
}
# The flags that belong to an earlier one: that flag, what it names, and the field that they set.
_DEPENDENT_FLAGS = {
    "values": ("helm", "a chart. Put --helm CHART", "values"),
    "release": ("helm", "a chart. Put --helm CHART", "release"),
    "pulumi_stack": ("pulumi", "a program. Put --pulumi DIR", "stack"),
    "pulumi_provider": ("pulumi", "a program. Put --pulumi DIR", "provider"),
}
PERMISSIONS = {
    "no_fetch": _boolean_option(
        "--no-fetch", "Take charts, bases and repositories from the cache alone."
    ),
    "allow_commands": _boolean_option("--allow-commands", "Run the stack's `command` sources."),
    "untrusted": _boolean_option(
        "--untrusted",
        "For a fork's pull request: run no program, and fetch only from hosts that the base names.",
    ),
}
Kubeconfig = Annotated[
    str | None,
    typer.Option("--kubeconfig", metavar="FILE", help="As --cluster, with this kubeconfig."),
]
KubeContext = Annotated[
    str | None,
    typer.Option("--context", metavar="NAME", help="As --cluster, with this context."),
]
CLUSTER = {"kubeconfig": Kubeconfig, "kube_context": KubeContext}
# These commands name what was not rendered in their own words.
_REPORTS_UNRENDERED = ("check", "diff", "preview", "prune")


class OrderedCommand(TyperCommand):
    """Records the order of the flags, which Click otherwise keeps only among those of one name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        ctx.meta["order"] = [parameter.name for parameter in order]
        return super().parse_args(ctx, args)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Returns the command with the group's flags in place of the parameter that stands for it."""
    parameters, holder = list[inspect.Parameter](), None
    for parameter in inspect.signature(command).parameters.values():
        group = next(iter(getattr(parameter.annotation, "__metadata__", ())), None)
        if isinstance(group, dict):
            holder = parameter.name
            for name, annotation in group.items():
                default = False if name in PERMISSIONS else None
                parameters.append(
                    parameter.replace(name=name, annotation=annotation, default=default)
                )
        else:
            parameters.append(parameter)
    if holder is None:
        return command

    @wraps(command)
    def run(context: typer.Context, **arguments: Any) -> None:
        flags = {name: arguments.pop(name, None) for name in SOURCES | CLUSTER | PERMISSIONS}
        is_untrusted = bool(flags["untrusted"]) or _is_a_forks_job()
        session = Session(not flags["no_fetch"], bool(flags["allow_commands"]), is_untrusted)
        if command.__name__ not in _REPORTS_UNRENDERED:
            session.say = lambda message: print(printable(message), file=sys.stderr)
        if (choice := cluster_choice(flags["kubeconfig"], flags["kube_context"])) != CURRENT:
            if arguments.get("stack"):
                raise InputError(
                    "--context and --kubeconfig do not go with -s, since Pulumi would still write "
                    "to the current context. Choose a stack's cluster with KUBECONFIG."
                )
            arguments["cluster"] = True
        given = SourceFlags(_sources_in_flag_order(context.meta["order"], flags), session, choice)
        with confinement.to_repository(trees.working().top) if is_untrusted else nullcontext():
            command(**arguments, **{holder: given})

    first = inspect.Parameter("context", parameters[0].kind, annotation=typer.Context)
    run.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {
        parameter.name: parameter.annotation for parameter in (first, *parameters)
    }
    del run.__wrapped__  # Or `inspect` would look past the new parameters.
    return run


def cluster_choice(kubeconfig: str | None, context: str | None) -> ClusterChoice:
    """Returns the cluster that the flags choose. An unset shell variable chooses none."""
    if "" in (kubeconfig, context):
        raise InputError("--kubeconfig or --context is empty. Give it a value, or leave it out.")
    return ClusterChoice(kubeconfig, context)


def _sources_in_flag_order(order: Sequence[str], flags: Mapping[str, Any]) -> tuple[Source, ...]:
    """Returns the flags' sources. A flag such as `--values` goes to the preceding `--helm`."""
    given = {name: iter(flags[name] or ()) for name in SOURCES}
    sources: list[Source] = []
    for name, value in ((name, next(given[name])) for name in order if name in given):
        flag = f"--{name.replace('_', '-')}"
        if not value and name != "path":
            raise InputError(f"{flag} is empty. Give it a value.")
        if name not in _DEPENDENT_FLAGS:
            # Paths skip validation, which would strip their spaces and refuse undecodable names.
            model = PulumiSource if name == "pulumi" else Source
            sources.append(model.model_construct(**{name: value}))
            continue
        kind, fix, field_name = _DEPENDENT_FLAGS[name]
        last = max(
            (i for i, source in enumerate(sources) if getattr(source, kind, None)), default=None
        )
        if last is None:
            raise InputError(f"{flag} belongs to {fix} before it.")
        if kind == "pulumi" and getattr(sources[last], field_name):
            raise InputError(
                f"{flag} is given twice for one program. Repeat --pulumi DIR for each."
            )
        update = (*sources[last].values, value) if name == "values" else value
        sources[last] = sources[last].model_copy(update={field_name: update})
    return tuple(sources)


def _is_a_forks_job() -> bool:
    """Returns whether CI says that this job is for a fork, in case --untrusted was forgotten."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        head, base = (event[side]["repo"] or {} for side in ("head", "base"))
        return bool(head.get("full_name") != base.get("full_name"))
    source = os.environ.get("CI_MERGE_REQUEST_SOURCE_PROJECT_ID")
    return source != os.environ.get("CI_MERGE_REQUEST_PROJECT_ID")
