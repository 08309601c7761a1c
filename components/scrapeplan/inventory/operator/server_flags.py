"""The command-line flags of a server's Prometheus, from its own fields and `additionalArgs`."""

import re

from scrapeplan.inventory.resources import Resource, as_mapping, as_text

_IMAGE_RELEASE = re.compile(
    r"(?:prometheus[^/:]*:v?(?=[23]\.)|alertmanager:v?)([0-9]\.[0-9]+\.[0-9]+)[^/]*$"
)


def release(server: Resource) -> str:
    """Returns a Prometheus's or an Alertmanager's release, such as "3.5.0", or "" if unstated.

    The image's tag comes first, since `version` only tells the operator what to configure.
    """
    tagged = _IMAGE_RELEASE.search(as_text(server.spec.get("image")))
    return tagged[1] if tagged else as_text(server.spec.get("version")).removeprefix("v")


def features(server: Resource) -> frozenset[str]:
    """Returns the names that `--enable-feature` gets."""
    listed = [*server.spec.get("enableFeatures", ()), _arguments(server).get("enable-feature", "")]
    return frozenset(filter(None, ",".join(listed).split(",")))


def lookback(server: Resource) -> str:
    """Returns how long a query still sees a series' last sample, or "" for the default."""
    written = as_text(as_mapping(server.spec.get("query")).get("lookbackDelta"))
    return written or _arguments(server).get("query.lookback-delta", "")


def accepts_remote_write(server: Resource) -> bool:
    """Returns whether the server answers at `/api/v1/write`."""
    return bool(
        server.spec.get("enableRemoteWriteReceiver")
        or "web.enable-remote-write-receiver" in _arguments(server)
        or (_is_version_2(server) and "remote-write-receiver" in features(server))
    )


def accepts_samples(server: Resource) -> bool:
    """Returns whether anything may push samples to the server, by remote write or OTLP."""
    has_otlp = server.spec.get("enableOTLPReceiver") or server.spec.get("otlp")
    return (
        accepts_remote_write(server) or bool(has_otlp) or "otlp-write-receiver" in features(server)
    )


def runs(server: Resource) -> bool:
    """Returns whether the server has replicas, and flags with which it starts."""
    return server.spec.get("replicas") != 0 and agent_mode_field(server) is None


def agent_mode_field(server: Resource) -> str | None:
    """Returns the field that puts a Prometheus object in agent mode, in which it cannot start.

    Prometheus 2 has a feature flag for that mode. Prometheus 3 ignores it, and has `--agent`.
    """
    if server.ref.kind != "Prometheus":
        return None
    if not _is_version_2(server):
        return "additionalArgs" if "agent" in _arguments(server) else None
    if "agent" not in features(server):
        return None
    return "enableFeatures" if server.spec.get("enableFeatures") else "additionalArgs"


def _arguments(server: Resource) -> dict[str, str]:
    arguments = server.spec.get("additionalArgs", ())
    return {argument.get("name", ""): argument.get("value", "") for argument in arguments}


def _is_version_2(server: Resource) -> bool:
    return release(server).startswith("2.")
