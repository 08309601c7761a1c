import sys
from typing import Annotated

import typer

from scrapeplan.cli import analysing, options
from scrapeplan.features.migrate import migrating
from scrapeplan.reports import migrations as reports
from scrapeplan.reports.text import as_json
from scrapeplan.sources import progress, reading


def migrate(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    job_paths: options.ScrapeConfigs = None,
    jobs: Annotated[
        list[str] | None,
        typer.Option(
            "--job",
            metavar="NAME",
            help="A job to retire. Repeatable.  [default: those that read scrape annotations]",
        ),
    ] = None,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: options.Namespace = None,
    output: analysing.TextOrJson = "text",
) -> None:
    """Hold old jobs and Rancher's monitors against the plan. Exits 1 if a target would suffer."""
    read_options = options.read_options(
        stack, paths, cluster, default_namespace, job_paths, layout=layout
    )
    inputs = reading.read(read_options).for_prometheus()
    with progress.step("Comparing targets"):
        migration = migrating.migrate(inputs, jobs or (), namespace)
    is_json = output == "json"
    sys.stdout.write(
        as_json(reports.migration_json(migration)) if is_json else reports.as_text(migration)
    )
    if not migration.is_safe:
        raise typer.Exit(1)
