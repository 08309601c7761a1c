from dataclasses import replace
from typing import Annotated

import typer

from scrapeplan import admission
from scrapeplan.cli import options, prometheus, reporting
from scrapeplan.features.diff import comparison, previews
from scrapeplan.sources import progress, revisions
from scrapeplan.sources.pulumi import stacks, state


def preview(
    stack: Annotated[
        str, typer.Option("--stack", "-s", metavar="STACK", help="The stack to preview.")
    ],
    base: reporting.Base = None,
    policy_packs: options.PolicyPacks = None,
    permissions: options.Permissions = None,
    namespace: options.Namespace = None,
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
    """Run Pulumi's preview, and show the targets and objects that change."""
    # Slow to import, and `--help` does not need them.
    from scrapeplan.components import preview as pulumi_preview
    from scrapeplan.sources.cluster import rbac

    harms = reporting.parse_fail_on(fail_on)
    delivery = reporting.Delivery(stack, namespace, output, markdown_file)
    with delivery.reporting_stops():
        running = prometheus.servers(urls, token_file, username, password_file, ca_file)
        packs = options.policy_packs(policy_packs)
        stack_file = stacks.read(stack)
        stack_state = state.read(stack, stack_file.root)
        read_options = replace(
            options.read_options(stack, permissions, True, None, None),
            also_namespaces=stack_state.namespaces,
        )
        read = revisions.read(read_options, None if base is None else revisions.Base(base, stack))
        read = admission.with_refusals(read, stack_state)
        read = revisions.with_dashboards(read, dashboard_paths or ())
        with progress.step("Comparing targets"):
            predicted = comparison.compare(read, stack_state, running=running)
        with progress.step("Running Pulumi's preview"):
            previewed = pulumi_preview.run(stack, stack_file.root, packs)
        unvalidated = rbac.unwritable(
            step.ref for step in previewed.steps if step.action != "delete"
        )
    report = delivery.write(previews.merged(predicted, previewed, stack_state, unvalidated))
    if previewed.failure is not None and not (predicted.stop or previewed.breaks_policy):
        options.say("error: `pulumi preview` failed. The report says why.")
        raise typer.Exit(4)
    raise typer.Exit(reporting.exit_code(report, exit_code, harms))
