"""How two targets of one endpoint differ, in their labels and in how they are scraped."""

import json
from typing import NamedTuple
from urllib.parse import urlencode

from scrapeplan.inventory import credentials, kinds
from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.targets.kubernetes import synthetic_pods
from scrapeplan.targets.prometheus.scraping import Target

_PER_POD = frozenset(
    {"instance", "node", "pod"}
    | {key.translate(str.maketrans("./-", "___")) for key in synthetic_pods.PER_POD_LABELS}
)


class TargetDifference(NamedTuple):
    """A label, or a way of scraping such as the interval. None stands for an absent one."""

    name: str
    before: str | None
    after: str | None
    is_label: bool = False


def differences(old: Target, new: Target) -> list[TargetDifference]:
    """Returns the labels and scrape settings in which two targets differ."""
    settings = [
        TargetDifference("namespace", old.object.namespace, new.object.namespace),
        TargetDifference("name", old.object.name, new.object.name),
        TargetDifference("port", str(old.port), str(new.port)),
        TargetDifference("scheme", old.scheme, new.scheme),
        TargetDifference("interval", old.interval, new.interval),
        TargetDifference("timeout", old.timeout, new.timeout),
        TargetDifference("params", params_of(old), params_of(new)),
        TargetDifference(
            "honorLabels", as_text(old.job.honor_labels), as_text(new.job.honor_labels)
        ),
        TargetDifference("credentials", _credentials(old), _credentials(new)),
        *(
            TargetDifference(name, _limit(old, name), _limit(new, name))
            for name in sorted({*old.job.limits, *new.job.limits})
        ),
    ]
    if old.probed:
        settings.append(TargetDifference("prober", prober_of(old), prober_of(new)))
    settings += _server_difference(old, new)
    names = {*old.labels, *new.labels} if old.labels != new.labels else set()
    if pod_or_host(old) != pod_or_host(new):
        names -= _per_pod_labels(old) | _per_pod_labels(new)
    labels = [
        TargetDifference(name, old.labels.get(name), new.labels.get(name), is_label=True)
        for name in sorted(names, key=lambda name: (name != "job", name))
    ]
    return [
        difference for difference in (*labels, *settings) if difference.before != difference.after
    ]


def pod_or_host(target: Target) -> Ref | str:
    """Returns the pod, or the host of a target outside the cluster, or "" for a stand-in."""
    if target.pod or not target.url:
        return target.pod or ""
    # If the job itself names the probed host, then the discovered address is the prober's.
    is_prober = target.monitor.kind != "Probe" and "target" in target.job.params
    return ("" if is_prober else target.probed) or target.url.split("/")[2]


def spelled_credentials(given: Json, scheme: str) -> str:
    """Returns the names of a job's credentials and TLS settings, and what each refers to."""
    # TLS settings mean nothing to a plain-text scrape.
    tls = given.get("tlsConfig", {}) if scheme == "https" else {}
    return ", ".join(
        sorted(
            name
            if value is True or value == credentials.HIDDEN
            else f"{name} {_redacted_text(value)}"
            for name, value in (*given.items(), *tls.items())
            if name != "tlsConfig" and value
        )
    )


def _redacted_text(value: object) -> str:
    shown = credentials.hidden(value)
    return shown if isinstance(shown, str) else json.dumps(shown, sort_keys=True)


def prober_of(target: Target) -> str:
    """Returns the host and path of the prober, or only the path where its pods are scraped."""
    return ("" if target.pod else target.host) + target.path


def _server_difference(old: Target, new: Target) -> list[TargetDifference]:
    """Returns the difference in which server scrapes. An assumed server may be the known one."""
    old_server, new_server = old.server, new.server
    if {server.kind for server in (old_server, new_server) if server} <= {*kinds.SERVERS}:
        return (
            [TargetDifference("server", old_server.qualified, new_server.qualified)]
            if old_server and new_server
            else []
        )
    is_assumed = not all(server and server.namespace for server in (old_server, new_server))
    if old_server == new_server or (is_assumed and old.monitor == new.monitor):
        return []
    return [
        TargetDifference("server", str(old_server or "prometheus"), str(new_server or "prometheus"))
    ]


def params_of(target: Target) -> str | None:
    """Returns the parameters as a query, without the probed host, which is in the identity."""
    params = dict(target.params)
    if target.probed and len(params["target"]) == 1:
        del params["target"]
    return urlencode(sorted(params.items()), doseq=True) or None


def _limit(target: Target, name: str) -> str | None:
    return as_text(target.job.limits.get(name)) or None


def _credentials(target: Target) -> str | None:
    return spelled_credentials(target.job.credentials, target.scheme) or None


def _per_pod_labels(target: Target) -> frozenset[str]:
    """Returns the names of the target's labels whose values differ from pod to pod."""
    own = (target.pod and target.pod.name, target.labels.get("instance"))
    return _PER_POD | {name for name, value in target.labels.items() if value in own}
