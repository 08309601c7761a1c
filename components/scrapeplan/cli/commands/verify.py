import sys
from functools import cache
from typing import Annotated

import typer

from scrapeplan.cli import analysing, options, prometheus
from scrapeplan.features.verify import pairing, servers
from scrapeplan.features.verify.records import FAILURES, Verification
from scrapeplan.inventory import scrapers
from scrapeplan.pipeline import forecast
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.reports import credentials
from scrapeplan.reports import verifications as reports
from scrapeplan.reports.text import as_json, printable
from scrapeplan.sources import reading
from scrapeplan.sources.prometheus.client import Prometheus


def verify(
    urls: Annotated[
        list[str],
        typer.Option(
            "--prometheus", metavar="URL", help="Its address. Repeat it for each server and shard."
        ),
    ],
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    job_paths: options.ScrapeConfigs = None,
    default_namespace: options.DefaultNamespace = None,
    layout: options.MonitorLayout = None,
    namespace: options.Namespace = None,
    current: analysing.Current = False,
    server: Annotated[
        str | None,
        typer.Option(metavar="NS/NAME", help="Its Prometheus object, if it does not say itself."),
    ] = None,
    token_file: prometheus.TokenFile = None,
    username: prometheus.Username = None,
    password_file: prometheus.PasswordFile = None,
    ca_file: prometheus.CaFile = None,
    output: analysing.TextOrJson = "text",
) -> None:
    """Compare the prediction with a running Prometheus. Exits 1 if a target is amiss or down."""
    clients = prometheus.servers(urls, token_file, username, password_file, ca_file)
    read_options = options.read_options(
        stack, paths, cluster, default_namespace, job_paths, layout=layout
    )
    inputs = reading.read(read_options)
    analysis = analysing.analysed(inputs.for_prometheus(), current)
    verifications = [_verify_server(client, analysis, server, namespace) for client in clients]
    left_out = servers.unverified(analysis.prediction.servers, verifications)
    others = sorted(
        {
            str(scraper.ref)
            for scraper, _ in scrapers.servers_with_monitors(forecast.deployed(inputs))
        }
    )
    if output == "json":
        verified = list(map(reports.verification_json, verifications))
        fields = {"servers": verified, "notVerified": [*left_out, *others]}
        sys.stdout.write(as_json(fields))
    else:
        sys.stdout.write("\n".join(map(reports.as_text, verifications)))
    sys.stdout.flush()
    analysing.say_all(
        printable(f"Not verified: {name}. Add --prometheus URL.") for name in left_out
    )
    analysing.say_all(
        printable(f"Not verified: {name}, which is no Prometheus.") for name in others
    )
    if any(
        pair.status in FAILURES for verification in verifications for pair in verification.pairs
    ):
        raise typer.Exit(1)


def _verify_server(
    client: Prometheus, analysis: Analysis, named: str | None, namespace: str | None
) -> Verification:
    """Compares the predicted targets with those that one running Prometheus has."""
    prediction, identity = analysis.prediction, cache(client.identity)
    server, shard = servers.identify_server(client.url, prediction.servers, named, identity)
    pairs = pairing.pairs(prediction, analysis.findings, server, shard, client.targets())
    shown = (pair for pair in pairs if namespace in (None, pairing.namespace_of(pair)))
    return Verification(client.url, server, shard, credentials.hidden(tuple(shown)))
