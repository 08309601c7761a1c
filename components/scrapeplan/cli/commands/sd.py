import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeplan.cli import analysing, long_running, options
from scrapeplan.errors import InputError, ScrapeplanError, UnsafeRunError
from scrapeplan.features.sd import discovering, folders, groups, guard, jobs
from scrapeplan.features.sd.records import Discovery
from scrapeplan.findings.wording import counted
from scrapeplan.intents.values import DNS_LABEL
from scrapeplan.inventory.resources import Json
from scrapeplan.reports.objects import as_documents
from scrapeplan.settings import DeletionGuard
from scrapeplan.sources import live_inputs, reading
from scrapeplan.sources.reading import path_of

if TYPE_CHECKING:
    from scrapeplan.features.sd.serving import TargetServer


def sd(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    default_namespace: options.DefaultNamespace = None,
    namespace: options.Namespace = None,
    folder: Annotated[
        str | None,
        typer.Option("--dir", metavar="DIR", help="Write a file_sd file for each monitor here."),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the files current.")] = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve http_sd, on 127.0.0.1 unless HOST says."),
    ] = None,
    utf8_labels: Annotated[
        bool, typer.Option("--utf8-labels", help="Keep label names that need Prometheus 3.")
    ] = False,
    accept: Annotated[
        str | None,
        typer.Option(metavar="WORD", help="Accept the losses that the deletion guard has listed."),
    ] = None,
    output: analysing.TextOrJson = "text",
) -> None:
    """Give the monitors' targets to a Prometheus that has no operator, as file_sd or http_sd.

    With --dir or --listen it prints the scrape jobs to paste, and otherwise the targets.
    """
    keeps_running = watch or listen is not None
    if folder == "" or (watch and folder is None and listen is None):
        raise InputError("There is nowhere to put the targets. Give --dir DIR or --listen PORT.")
    if keeps_running and output == "json":
        raise InputError("-o json prints the targets once. Leave it out with --watch or --listen.")
    if namespace is not None and not re.fullmatch(DNS_LABEL, namespace):
        raise InputError(f'-n: "{namespace}" is not a namespace name.')
    read_options = options.read_options(stack, paths, cluster, default_namespace)
    if keeps_running and read_options.programs:
        raise InputError("--pulumi previews a program once. Leave it out with --watch or --listen.")
    if folder:
        read = (
            path_of(source, read_options.root)
            for source in read_options.settings.sources
            if source.path
        )
        folders.refuse_among_sources(Path(folder), read)
    with_cluster = long_running.reads_cluster(stack, paths, cluster)
    read_options = replace(
        read_options, with_cluster=with_cluster, lists=discovering.lists(read_options.settings)
    )
    discoverer = discovering.TargetGroupBuilder(namespace, utf8_labels)
    with ExitStack() as running:
        server = None
        if listen is not None:
            # The server library takes a while to import.
            from scrapeplan.features.sd.serving import serving

            server = running.enter_context(serving(listen))
            options.say(f"Listening at {server.url}")
        limits = read_options.settings.deletion_guard.model_copy(update={"accept": accept})
        publisher = Publisher(
            Path(folder) if folder else None, namespace, server, output == "json", limits
        )
        if keeps_running:
            running.enter_context(long_running.until_terminated())
            for inputs in running.enter_context(
                closing(live_inputs.Feed(read_options, long_running.say))
            ):
                publisher.publish_or_keep(partial(discoverer.discover, inputs))
            return
        discovery = discoverer.discover(reading.read(read_options))
        publisher.publish(discovery)
    if any(finding.severity == "error" for finding in discovery.findings):
        raise typer.Exit(1)


class Publisher:
    """Sends targets to the folder, the HTTP server or stdout, and prints only what is new."""

    def __init__(
        self,
        folder: Path | None,
        namespace: str | None,
        server: "TargetServer | None",
        as_json: bool,
        limits: DeletionGuard,
    ) -> None:
        self._folder, self._namespace, self._server = folder, namespace, server
        source = None
        if folder:
            source = folders.source(folder)
        elif server:
            source = server.source
        self._source: Json | None = None if as_json else source
        self._last = Discovery({}, {}, frozenset(), ())
        self._limits, self._is_first, self._problem = limits, True, ""

    def publish_or_keep(self, discover: Callable[[], Discovery]) -> None:
        """Publishes new targets, but keeps the last ones if discovery fails or the guard objects.

        A failure of the first discovery raises, as does a failed write.
        """
        try:
            discovery = discover()
        except ScrapeplanError as error:
            if self._is_first:
                raise
            if str(error) != self._problem:
                long_running.say(f"The last answer stays. {error}")
            self._problem = str(error)
        else:
            objection = guard.objection(guard.addresses(self._last), discovery, self._limits)
            if objection and objection != self._problem:
                long_running.say(f"{objection}\nUntil then, their last targets stay.")
            self._problem = objection or ""
            self.publish(guard.with_lost_kept(self._last, discovery) if objection else discovery)

    def publish(self, discovery: Discovery) -> None:
        """Serves, writes or prints the targets, and prints any new findings and scrape jobs.

        Raises UnsafeRunError if the first targets would empty many of the folder's files.
        """
        if self._is_first and self._folder:
            before = folders.addresses(self._folder, self._namespace)
            if objection := guard.objection(before, discovery, self._limits):
                raise UnsafeRunError(f"{objection}\nNo file was changed.")
        last, all_groups = self._last, discovery.all_groups
        known = set(last.findings)
        options.say_findings(finding for finding in discovery.findings if finding not in known)
        summary = (
            f"{counted(len(all_groups), 'target')} of {counted(len(discovery.groups), 'monitor')}."
        )
        if self._server:
            self._server.publish(discovery)
        if self._folder:
            changed, removed = folders.write(self._folder, discovery, self._namespace)
            summary += f" {counted(changed, 'file')} written, {removed} removed."
        if self._source is None:
            sys.stdout.write(groups.as_json(all_groups))
        elif any(last.jobs.get(name) != job for name, job in discovery.jobs.items()):
            configs = jobs.scrape_configs(discovery.jobs, self._source)
            sys.stdout.write(as_documents([{"scrape_configs": configs}]))
            summary += "" if self._is_first else " The scrape jobs have changed: paste them again."
        sys.stdout.flush()
        if self._is_first or (discovery.groups, discovery.jobs) != (last.groups, last.jobs):
            options.say(summary)
        self._last, self._is_first = discovery, False
        # The digest works once. Static targets that come back and go again would have the same one.
        self._limits = self._limits.model_copy(update={"accept": None})
