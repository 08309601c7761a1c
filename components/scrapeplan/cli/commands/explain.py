import sys
from typing import Annotated

import typer

from scrapeplan.cli import analysing, options
from scrapeplan.features.explain import alerts, explaining, lookup
from scrapeplan.reports import alert_explanations, credentials
from scrapeplan.reports import explanations as reports
from scrapeplan.reports.text import as_json
from scrapeplan.sources import reading


def explain(
    name: Annotated[
        str,
        typer.Argument(
            metavar="KIND/NS/NAME",
            help="A monitor, workload, Service or pod, as in smon/shop/web or deploy/shop/web. "
            "KIND/NAME looks in every namespace. Or a rule, as alert/NAME or record/NAME.",
        ),
    ],
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    job_paths: options.ScrapeConfigs = None,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NS", help="The namespace of KIND/NAME."),
    ] = None,
    current: analysing.Current = False,
    relabelings: Annotated[
        bool, typer.Option("--relabelings", help="Show what each relabel rule does to a target.")
    ] = False,
    output: analysing.TextOrJson = "text",
) -> None:
    """Show each step to a monitor's targets or an alert's receivers. Exits 1 if one fails."""
    subject = alerts.parse_rule_name(name) or lookup.parse_ref(name, namespace)
    read_options = options.read_options(
        stack, paths, cluster, default_namespace, job_paths, layout=layout
    )
    inputs = reading.read(read_options)
    analysis = analysing.analysed(inputs, current)
    is_json = output == "json"
    if isinstance(subject, alerts.RuleName):
        walks = alerts.explain(subject, namespace, analysis.rules, inputs.settings)
        walks = credentials.hidden(walks)
        sys.stdout.write(
            as_json(alert_explanations.walks_json(walks))
            if is_json
            else alert_explanations.as_text(walks)
        )
        raise typer.Exit(int(walks[0].verdict in alerts.FAILURES))
    explanation = explaining.explain(subject, analysis.prediction, analysis.findings, relabelings)
    explanation = credentials.hidden(explanation)
    sys.stdout.write(
        as_json(reports.explanation_json(explanation)) if is_json else reports.as_text(explanation)
    )
    if explanation.verdict in ("not-scraped", "partly-scraped"):
        raise typer.Exit(1)
