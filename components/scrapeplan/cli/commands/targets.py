import sys
from typing import Annotated, Literal

from scrapeplan.checks.skipped import SELECTION
from scrapeplan.cli import analysing, options
from scrapeplan.cli.options import OUTPUT
from scrapeplan.findings.wording import counted
from scrapeplan.reports import credentials, limits
from scrapeplan.reports import targets as target_reports
from scrapeplan.reports.text import as_json
from scrapeplan.sources import reading


def targets(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    job_paths: options.ScrapeConfigs = None,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: options.Namespace = None,
    current: analysing.Current = False,
    output: Annotated[Literal["text", "wide", "json"], OUTPUT] = "text",
) -> None:
    """List the targets that Prometheus will have once the plan is applied."""
    read_options = options.read_options(
        stack, paths, cluster, default_namespace, job_paths, layout=layout
    )
    inputs = reading.read(read_options)
    analysis = analysing.analysed(inputs, current)
    shown = [
        target
        for target in analysis.prediction.targets
        if namespace in (None, target.object.namespace)
    ]
    shown = credentials.hidden(shown)
    gaps = analysing.gaps_in(analysis, namespace)
    assumed = [skipped for skipped in analysis.not_checked if skipped.name == SELECTION]
    options.say_findings(analysis.findings, namespace)
    if output == "json":
        fields = {
            "targets": [target_reports.target_json(target) for target in shown],
            "notPredicted": limits.not_predicted_json(gaps),
            "notChecked": limits.not_checked_json(analysis.not_checked),
        }
        sys.stdout.write(as_json(fields))
    elif shown:
        sys.stdout.write(target_reports.as_table(shown, with_labels=output == "wide"))
    sys.stdout.flush()
    analysing.say_all(limits.not_predicted_lines(gaps) + limits.not_checked_lines(assumed))
    has_stand_ins = any(not target.url for target in shown)
    stand_ins = " <pod> stands for each pod of a workload." if has_stand_ins else ""
    options.say(f"{counted(len(shown), 'target')} predicted.{stand_ins}")
