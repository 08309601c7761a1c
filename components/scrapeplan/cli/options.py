"""The options that commands share, and the inputs that they stand for."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from scrapeplan.cli import source_flags
from scrapeplan.cli.source_flags import SourceFlags
from scrapeplan.errors import InputError
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.intents.values import DNS_LABEL
from scrapeplan.reports import credentials
from scrapeplan.reports import findings as finding_reports
from scrapeplan.reports.text import printable
from scrapeplan.settings import Layout, Settings, Source
from scrapeplan.sources import files, trees
from scrapeplan.sources.prometheus import scrape_configs
from scrapeplan.sources.pulumi import stacks
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering.session import Session

OUTPUT = typer.Option("--output", "-o", help="The format of the output.")
Stack = Annotated[
    str | None,
    typer.Option(
        "--stack", "-s", metavar="STACK", help="Take settings and sources from this stack's file."
    ),
]
# `source_flags.with_flags` puts a group of flags in the place of each of these two.
Files = Annotated[
    SourceFlags | None, source_flags.SOURCES | source_flags.CLUSTER | source_flags.PERMISSIONS
]
Permissions = Annotated[SourceFlags | None, source_flags.PERMISSIONS]
Cluster = Annotated[
    bool, typer.Option("--cluster", help="Read the cluster of the current kubeconfig context.")
]
ScrapeConfigs = Annotated[
    list[str] | None,
    typer.Option(
        "--scrape-config",
        metavar="FILE",
        help="Plain Prometheus jobs that also run. Repeatable. Replaces a stack's own.",
    ),
]
DefaultNamespace = Annotated[
    str | None,
    typer.Option(
        metavar="NS", help="The namespace of manifests that name none.  [default: default]"
    ),
]
MonitorLayout = Annotated[
    Layout | None,
    typer.Option("--layout", help="Whether workloads share monitors. Replaces a stack's own."),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NS", help="Show only this namespace.")
]
PolicyPacks = Annotated[
    list[Path] | None,
    typer.Option("--policy-pack", metavar="DIR", help="Run this policy pack. Repeatable."),
]


def read_options(
    stack: str | None,
    given: SourceFlags | None,
    cluster: bool,
    default_namespace: str | None,
    job_paths: Sequence[str] | None = (),
    layout: Layout | None = None,
    compares: bool = False,
) -> ReadOptions:
    """Returns what the flags ask to read. With `job_paths` as None, the stack's jobs are read.

    With no source, the entry points of one environment are read. A run that `compares` with a
    base finds them itself.
    """
    given = SourceFlags() if given is None else given
    paths = [source.path for source in given.sources]
    given.session.is_strict = bool(given)
    if [*paths, *(job_paths or ())].count(files.STDIN) > 1 and job_paths:
        raise InputError("Standard input can be read only once. Put one of the two in a file.")
    if default_namespace is not None and not re.fullmatch(DNS_LABEL, default_namespace):
        raise InputError(f'--default-namespace: "{default_namespace}" is not a namespace name.')
    if "" in paths or paths.count(files.STDIN) > 1:
        raise InputError("-f needs a path, and standard input can be read only once.")
    sources, root = (*([Source(cluster=True)] if cluster else ()), *given.sources), Path()
    if not (stack or sources or compares):
        sources, root = _discover_sources(given.session)
    settings = Settings.model_construct(sources=sources)
    if stack:
        stack_file = stacks.read(stack)
        settings = stack_file.settings.model_copy(update={"sources": sources} if paths else {})
        root = Path() if paths else stack_file.root
        if job_paths is None:
            job_paths = scrape_configs.joined(stack_file.root, settings.scrape_configs)
    if default_namespace:
        update = {"default_namespace": default_namespace}
        sources = tuple(source.model_copy(update=update) for source in settings.sources)
        settings = settings.model_copy(update={"sources": sources})
    if layout:
        settings = settings.model_copy(update={"layout": layout})
    options = ReadOptions(settings, root, with_cluster=cluster, job_paths=job_paths or ())
    return replace(
        options, session=given.session, choice=given.choice, default_namespace=default_namespace
    )


def _discover_sources(session: Session) -> tuple[tuple[Source, ...], Path]:
    """Returns the sources of the repository's first environment, and their root. Says which."""
    from scrapeplan.sources.rendering.discovery import environments  # Slow to import.

    discovered = environments.find(session, trees.current())
    if not discovered.environments:
        raise InputError(environments.NOTHING_FOUND)
    chosen, *others = discovered.environments
    say(printable(f"Reading {chosen.flags}."))
    if others:
        say(printable(f"Also found, and not read: {some(other.flags for other in others)}."))
    return chosen.sources, Path(os.path.relpath(discovered.top))


def policy_packs(given: Sequence[Path] | None) -> Sequence[Path]:
    """Returns the `--policy-pack` folders. Raises InputError if any is not a policy pack."""
    for pack in given or ():
        if not any(pack.glob("PulumiPolicy.*")):
            raise InputError(f"--policy-pack: {pack} has no PulumiPolicy.yaml. Check the path.")
    return given or ()


def say(message: str) -> None:
    """Prints a message to stderr, so that stdout holds the data alone."""
    print(message, file=sys.stderr)


def say_findings(findings: Iterable[Finding], namespace: str | None = None) -> None:
    """Prints the findings to stderr with credentials hidden: all, or those of one namespace."""
    for finding in findings:
        if namespace in (None, finding.object.namespace):
            say(finding_reports.as_paragraph(credentials.hidden(finding)))
