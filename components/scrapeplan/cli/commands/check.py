import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from scrapeplan.checks import summary
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.cli import analysing, options, prometheus, streams
from scrapeplan.cli.options import OUTPUT
from scrapeplan.errors import RemoteError
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline.analysis import Analysis, with_dead_rules
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.reports import annotations, credentials, github, gitlab, limits
from scrapeplan.reports.findings import as_paragraph, finding_json, tally
from scrapeplan.reports.text import as_json
from scrapeplan.rules.dead_selectors import DeadSelectorJudge
from scrapeplan.settings import Settings
from scrapeplan.sources import files, reading, trees
from scrapeplan.sources.prometheus import series
from scrapeplan.sources.prometheus.client import Prometheus


def check(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    job_paths: options.ScrapeConfigs = None,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: options.Namespace = None,
    current: analysing.Current = False,
    urls: prometheus.Urls = None,
    token_file: prometheus.TokenFile = None,
    username: prometheus.Username = None,
    password_file: prometheus.PasswordFile = None,
    ca_file: prometheus.CaFile = None,
    output: Annotated[Literal["text", "json", "github", "gitlab"], OUTPUT] = "text",
) -> None:
    """Find monitors, annotations and rules that will not do what they should. Exits 1 on errors."""
    read_options = options.read_options(
        stack, paths, cluster, default_namespace, job_paths, layout=layout
    )
    servers = prometheus.servers(urls, token_file, username, password_file, ca_file)
    inputs = reading.read(read_options)
    analysis = analysing.analysed(inputs, current)
    is_complete = True
    if servers:
        analysis, is_complete = _with_series(analysis, inputs.settings, servers)
    findings = [
        finding for finding in analysis.findings if namespace in (None, finding.object.namespace)
    ]
    findings = credentials.hidden(findings)
    gaps = analysing.gaps_in(analysis, namespace)
    totals = summary.summarise(_sources_over_cluster(inputs), namespace)
    if output == "json":
        fields = {
            "findings": [finding_json(finding) for finding in findings],
            "notChecked": limits.not_checked_json(analysis.not_checked),
            "notPredicted": limits.not_predicted_json(gaps),
            **limits.summary_json(totals),
            **({} if is_complete else {"verdict": "incomplete"}),
        }
        sys.stdout.write(as_json(fields))
    elif output in ("github", "gitlab"):
        tree = trees.working()
        notes = (
            annotations.of_finding(_with_repository_path(tree, finding)) for finding in findings
        )
        if output == "github":
            streams.write_annotations(github.as_commands(notes))
        else:
            sys.stdout.write(gitlab.as_code_quality(notes))
    else:
        sys.stdout.writelines(f"{as_paragraph(finding)}\n" for finding in findings)
    sys.stdout.flush()
    analysing.say_all(limits.not_predicted_lines(gaps))
    analysing.say_all(limits.not_checked_lines(analysis.not_checked))
    caveat = "" if is_complete else " The answer is incomplete: Prometheus could not be asked."
    analysing.say_all([*limits.summary_lines(totals), _closing_line(findings, totals) + caveat])
    if any(finding.severity == "error" for finding in findings):
        raise typer.Exit(1)


def _with_series(
    analysis: Analysis, settings: Settings, servers: list[Prometheus]
) -> tuple[Analysis, bool]:
    """Adds the findings that need live series to the analysis, and says if Prometheus answered."""
    try:
        today = series.count(
            servers, DeadSelectorJudge(analysis.rules, settings.external_jobs).questions()
        )
    except RemoteError as error:
        omission = NotChecked("series", str(error).removesuffix("."))
        return replace(analysis, not_checked=(*analysis.not_checked, omission)), False
    return with_dead_rules(analysis, settings, today), True


def _sources_over_cluster(inputs: Inputs) -> Inventory:
    """Returns all objects that were read. An object in the sources replaces the cluster's."""
    if inputs.cluster is None or inputs.cluster is inputs.sources:
        return inputs.sources
    return inputs.cluster.overlay(inputs.sources)


def _closing_line(findings: list[Finding], totals: summary.Summary) -> str:
    """Returns the last line of `check`: the counts of findings, or that there are none."""
    if findings:
        return f"{', '.join(tally(findings))}."
    if not totals.workloads and not totals.monitors:
        return "Nothing was checked: no workload or monitor was read."
    return "No findings in what was read." if totals.passed_over else "No findings."


def _with_repository_path(tree: trees.Tree, finding: Finding) -> Finding:
    """Returns the finding with its file named from the repository's root."""
    file = finding.location.file
    if file in (None, files.display_name(files.STDIN)):
        return finding
    return replace(finding, location=finding.location._replace(file=tree.name(str(file))))
