import sys
from typing import Annotated, Literal

from scrapeplan.checks import silencing
from scrapeplan.cli import options
from scrapeplan.cli.options import OUTPUT
from scrapeplan.findings.records import in_order
from scrapeplan.pipeline import planning
from scrapeplan.reports import objects as object_reports
from scrapeplan.reports.text import printable
from scrapeplan.sources import progress, reading


def render(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: options.Namespace = None,
    output: Annotated[Literal["yaml", "json"], OUTPUT] = "yaml",
) -> None:
    """Print the objects that should exist, as manifests."""
    read_options = options.read_options(stack, paths, cluster, default_namespace, layout=layout)
    inputs = reading.read(read_options)
    with progress.step("Planning"):
        plan = planning.make_plan(inputs)
    findings = silencing.without_silenced(plan.findings, inputs.sources, inputs.settings)
    options.say_findings(in_order(findings), namespace)
    for patch in plan.patches:
        if namespace in (None, patch.service.namespace):
            labels = ", ".join(f"{key}={value}" for key, value in patch.labels.items())
            options.say(
                printable(f"Left out: the patch that labels {patch.service} with {labels}.")
            )
    objects = [resource for resource in plan.objects if namespace in (None, resource.ref.namespace)]
    if not objects:
        options.say("There are no objects to generate.")
    as_text = object_reports.as_list if output == "json" else object_reports.as_yaml
    with progress.step("Writing"):
        text = as_text(objects)
    sys.stdout.write(text)
