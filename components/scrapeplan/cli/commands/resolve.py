import sys
from dataclasses import replace
from typing import Annotated

import typer

from scrapeplan.cli import analysing, long_running, options
from scrapeplan.errors import InputError
from scrapeplan.features.resolve import api, queries
from scrapeplan.reports import addresses as reports
from scrapeplan.reports.text import as_json
from scrapeplan.sources import reading


def resolve(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="kubernetes:///SERVICE.NS:PORT, a ServiceEntry's host, or an IP."
        ),
    ],
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    default_namespace: options.DefaultNamespace = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NS", help="Look here, unless the URL says."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label", "-l", metavar="KEY=VALUE", help="Only a host's backends with it. Repeatable."
        ),
    ] = None,
    cluster_domain: Annotated[
        str, typer.Option(metavar="DOMAIN", help="The end of pods' DNS names.")
    ] = queries.DOMAIN,
    trust_domain: Annotated[
        str, typer.Option(metavar="DOMAIN", help="The mesh's, where no proxy tells it.")
    ] = queries.DOMAIN,
    watch: Annotated[
        bool, typer.Option("--watch", help="Print the addresses, then each change, as JSON lines.")
    ] = False,
    output: analysing.TextOrJson = "text",
) -> None:
    """List the ready addresses of a Service or a host, or find what an IP belongs to."""
    read_options = options.read_options(stack, paths, cluster, default_namespace)
    domains = (cluster_domain, trust_domain)
    query = queries.parse(
        target,
        namespace,
        _parse_label_flags(labels or []),
        *domains,
        default_namespace or "default",
    )
    with_cluster = long_running.reads_cluster(stack, paths, cluster)
    read_options = replace(read_options, with_cluster=with_cluster, lists=api.lists(query))
    if watch:
        with (
            long_running.until_terminated(),
            api.Subscription(query, read_options, long_running.say) as changes,
        ):
            for change in changes:
                print(reports.as_line(change), end="", flush=True)
        return
    resolution = api.answer(query, reading.read(read_options))
    if output == "json":
        sys.stdout.write(as_json(reports.resolution_json(resolution)))
    elif resolution.addresses:
        sys.stdout.write(reports.as_table(resolution.addresses))
    sys.stdout.flush()
    if resolution.message:
        long_running.say(resolution.message)
    if resolution.status in ("not-found", "no-port"):
        raise typer.Exit(1)


def _parse_label_flags(flags: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in (pair for flag in flags for pair in flag.split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        is_equality = key and equals and not key.endswith("!") and "=" not in value
        if not is_equality or labels.setdefault(key, value) != value:
            raise InputError(f'--label: "{pair}" cannot be used. Give KEY=VALUE, each key once.')
    return labels
