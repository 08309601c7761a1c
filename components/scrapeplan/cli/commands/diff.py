from functools import partial
from typing import Annotated

import typer

from scrapeplan import admission
from scrapeplan.cli import analysing, options, prometheus, reporting
from scrapeplan.errors import InputError
from scrapeplan.features.diff import comparison, repository_settings
from scrapeplan.features.diff.records import Report
from scrapeplan.settings import PulumiSource, Settings
from scrapeplan.sources import progress, reading, revisions
from scrapeplan.sources.reading import ReadOptions


def diff(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    job_paths: options.ScrapeConfigs = None,
    base: reporting.Base = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Leave out the stack's cluster sources.")
    ] = False,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: options.Namespace = None,
    current: analysing.Current = False,
    dashboard_paths: reporting.Dashboards = None,
    urls: prometheus.Urls = None,
    token_file: prometheus.TokenFile = None,
    username: prometheus.Username = None,
    password_file: prometheus.PasswordFile = None,
    ca_file: prometheus.CaFile = None,
    exit_code: reporting.ExitCode = False,
    fail_on: reporting.FailOn = None,
    output: reporting.Output = "text",
    markdown_file: reporting.MarkdownFile = None,
) -> None:
    """Show the targets and objects that change since a base, or that `pulumi up` would change."""
    if offline and cluster:
        raise InputError("--offline and --cluster contradict each other. Give one.")
    has_programs = any(
        isinstance(source, PulumiSource) for source in (paths.sources if paths else ())
    )
    if base is None and not (cluster or has_programs):
        raise InputError("There is nothing to compare with. Give --base REF-OR-DIR or --cluster.")
    if base is None and current and not has_programs:
        raise InputError(
            "With the plan left out there is nothing to compare with. Give --base too."
        )
    harms = reporting.parse_fail_on(fail_on)
    delivery = reporting.Delivery(stack, namespace, output, markdown_file)
    with delivery.reporting_stops():
        running = prometheus.servers(urls, token_file, username, password_file, ca_file)
        read_options = options.read_options(
            stack, paths, cluster, default_namespace, job_paths, layout=layout, compares=True
        )
        reading.start_programs(read_options)

        def with_flags(given: ReadOptions, old: Settings) -> Settings:
            update = {"default_namespace": default_namespace} if default_namespace else {}
            own = tuple(source.model_copy(update=update) for source in old.sources)
            return old.model_copy(update={"sources": given.settings.sources if paths else own})

        def judge(read: revisions.Revisions) -> Report:
            read = admission.with_refusals(read)
            read = revisions.with_dashboards(read, dashboard_paths or ())
            with progress.step("Comparing targets"):
                return comparison.compare(read, current=current, running=running)

        def review(read_options: ReadOptions) -> Report:
            if not has_programs:
                return review_one_cluster(read_options)
            from scrapeplan.features.diff import environments  # Slow to import.

            return environments.for_each_cluster(read_options, review_one_cluster)

        def review_one_cluster(read_options: ReadOptions) -> Report:
            sources, flags = read_options.settings.sources, partial(with_flags, read_options)
            against = None if base is None else revisions.Base(base, stack, flags, offline)
            if against and not stack and (not sources or any(source.gitops for source in sources)):
                from scrapeplan.features.diff import environments  # Slow to import.

                return environments.compare(read_options, against, judge)
            return judge(revisions.read(read_options, against))

        report = (
            repository_settings.under_both(read_options, base, review)
            if base
            else review(read_options)
        )
    raise typer.Exit(reporting.exit_code(delivery.write(report), exit_code, harms))
