import sys

from scrapeplan.cli import options
from scrapeplan.errors import InputError, RemoteError
from scrapeplan.features.export import servers
from scrapeplan.inventory import kinds
from scrapeplan.pipeline import forecast
from scrapeplan.reports import objects as object_reports
from scrapeplan.sources import reading

_HEADER = "# Input for `scrapeplan check -f`. These objects are cut down: never apply them.\n"


def export(
    stack: options.Stack = None,
    paths: options.Files = None,
    cluster: options.Cluster = False,
    default_namespace: options.DefaultNamespace = None,
) -> None:
    """Print Prometheus's settings with no credentials, for teams that cannot read the cluster."""
    inventory = forecast.deployed(
        reading.read(options.read_options(stack, paths, cluster, default_namespace))
    )
    if hidden := sorted(inventory.forbidden.intersection(kinds.SERVERS)):
        raise RemoteError(f"The cluster forbids listing {hidden[0]} objects. Grant that right.")
    objects = servers.exported(inventory)
    if not objects:
        raise InputError(
            "There is no Prometheus or PrometheusAgent object to export. "
            "Add --cluster, or give its manifest with -f."
        )
    sys.stdout.write(_HEADER + object_reports.as_yaml(objects))
