"""How two targets of one endpoint differ, in their labels and in how they are scraped."""

import json
from typing import NamedTuple
from urllib.parse import urlencode

from scrapeplan.inventory import credentials, kinds
from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.targets.kubernetes import stand_ins
from scrapeplan.targets.prometheus.scraping import Target

_PER_POD = frozenset(
    {"instance", "node", "pod"}
    | {key.translate(str.maketrans("./-", "___")) for key in stand_ins.PER_POD_LABELS}
)


class Difference(NamedTuple):
    """A label, or a way of scraping such as the interval. None stands for an absent one."""

    name: str
    before: str | None
    after: str | None
    is_label: bool = False


def differences(old: Target, new: Target) -> list[Difference]:
    ways = [
        Difference("namespace", old.object.namespace, new.object.namespace),
        Difference("name", old.object.name, new.object.name),
        Difference("port", str(old.port), str(new.port)),
        Difference("scheme", old.scheme, new.scheme),
        Difference("interval", old.interval, new.interval),
        Difference("timeout", old.timeout, new.timeout),
        Difference("params", params_of(old), params_of(new)),
        Difference("honorLabels", as_text(old.job.honor_labels), as_text(new.job.honor_labels)),
        Difference("credentials", _credentials(old), _credentials(new)),
        *(
            Difference(name, _limit(old, name), _limit(new, name))
            for name in sorted({*old.job.limits, *new.job.limits})
        ),
    ]
    if old.probed:
        ways.append(Difference("prober", prober_of(old), prober_of(new)))
    ways += _of_servers(old, new)
    names = {*old.labels, *new.labels} if old.labels != new.labels else set()
    if member_of(old) != member_of(new):
        names -= _per_pod(old) | _per_pod(new)
    labels = [
        Difference(name, old.labels.get(name), new.labels.get(name), is_label=True)
        for name in sorted(names, key=lambda name: (name != "job", name))
    ]
    return [each for each in (*labels, *ways) if each.before != each.after]


def member_of(target: Target) -> Ref | str:
    """Returns the pod, or the host of a target outside the cluster, or "" for a stand-in."""
    if target.pod or not target.url:
        return target.pod or ""
    # Where the job names what is probed, what it discovers is the prober.
    is_prober = target.monitor.kind != "Probe" and "target" in target.job.params
    return ("" if is_prober else target.probed) or target.url.split("/")[2]


def spelled_credentials(given: Json, scheme: str) -> str:
    """Returns the names of a job's credentials and TLS settings, and what each refers to."""
    # TLS settings mean nothing to a plain-text scrape.
    tls = given.get("tlsConfig", {}) if scheme == "https" else {}
    return ", ".join(
        sorted(
            name if value is True or value == credentials.HIDDEN else f"{name} {_as_text(value)}"
            for name, value in (*given.items(), *tls.items())
            if name != "tlsConfig" and value
        )
    )


def _as_text(value: object) -> str:
    shown = credentials.hidden(value)
    return shown if isinstance(shown, str) else json.dumps(shown, sort_keys=True)


def prober_of(target: Target) -> str:
    """Returns the host and path of the prober, or only the path where its pods are scraped."""
    return ("" if target.pod else target.host) + target.path


def _of_servers(old: Target, new: Target) -> list[Difference]:
    """Returns the difference in who scrapes. One that was assumed may be the one that is known."""
    was, now = old.server, new.server
    if {each.kind for each in (was, now) if each} <= {*kinds.SERVERS}:
        return [Difference("server", was.qualified, now.qualified)] if was and now else []
    is_assumed = not all(each and each.namespace for each in (was, now))
    if was == now or (is_assumed and old.monitor == new.monitor):
        return []
    return [Difference("server", str(was or "prometheus"), str(now or "prometheus"))]


def params_of(target: Target) -> str | None:
    """Returns the parameters as a query, without the probed host, which is in the identity."""
    found = dict(target.params)
    if target.probed and len(found["target"]) == 1:
        del found["target"]
    return urlencode(sorted(found.items()), doseq=True) or None


def _limit(target: Target, name: str) -> str | None:
    return as_text(target.job.limits.get(name)) or None


def _credentials(target: Target) -> str | None:
    return spelled_credentials(target.job.credentials, target.scheme) or None


def _per_pod(target: Target) -> frozenset[str]:
    own = (target.pod and target.pod.name, target.labels.get("instance"))
    return _PER_POD | {name for name, value in target.labels.items() if value in own}
