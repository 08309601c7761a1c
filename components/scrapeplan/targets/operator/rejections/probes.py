"""Faults in a Probe's targets and prober."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import dig
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.operator.rejections.record import Rejection
from scrapeplan.targets.prometheus.versions import Version

# What govalidator's `IsDNSName` takes.
_DNS_NAME = re.compile(r"\w[\w-]{0,62}(\.\w[\w-]{0,62})*[._]?", re.ASCII)
_HOST_AND_PORT = re.compile(r"(?:\[([^\[\]]*)\]|([^:\[\]]*)):\+?0*([0-9]{1,5})")


def faults(probe: Monitor, version: Version) -> Iterator[Rejection]:
    """Yields the faults that only `checkProbe` looks for."""
    if not probe.static_configs and not probe.probes_ingresses:
        fix = "Add targets.staticConfig or targets.ingress."
        yield Rejection("it has no targets", fix, ("spec", "targets"))
    # These are checked even where `staticConfig` leaves them unused.
    path = ("spec", "targets", "ingress", "relabelingConfigs")
    rules = monitors.relabelings(dig(probe.body, *path[:-1]).get(path[-1], ()))
    yield from relabelings.faults_of_rules(rules, path, version)
    if not _is_valid_prober_url(probe.prober):
        # The URL is not shown, since it may hold a password.
        fix = "Write it as in blackbox:9115. The scheme and the path have fields of their own."
        yield Rejection("prober.url is not a host or a host:port", fix, ("spec", "prober", "url"))


def _is_valid_prober_url(url: str) -> bool:
    """Returns whether the URL is a host or a host:port, as `validateProberURL` requires."""
    if parts := _HOST_AND_PORT.fullmatch(url):
        return _is_host(parts[1] or parts[2] or "") and 0 < int(parts[3]) < 65536
    return _is_host(url)


def _is_host(host: str) -> bool:
    with suppress(ValueError):
        ip_address(host)
        return "%" not in host
    return len(host.replace(".", "")) <= 255 and bool(_DNS_NAME.fullmatch(host))
