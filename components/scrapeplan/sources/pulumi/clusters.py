"""Which cluster a Kubernetes provider writes to.

A cluster's key is equal for all providers of one API server. That of the current kubeconfig context
is empty. The others are digests, since a provider's kubeconfig is often a secret.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from scrapeplan.errors import RemoteError
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import as_text
from scrapeplan.sources.cluster import kubeconfig
from scrapeplan.sources.cluster.choice import CURRENT, ClusterChoice
from scrapeplan.sources.pulumi.records import StackResource
from scrapeplan.sources.rendering.records import digest

_PROVIDER_TYPE = "pulumi:providers:kubernetes"


def of_providers(
    old: Mapping[str, StackResource],
    new: Mapping[str, StackResource],
    replaced: Collection[str],
    folder: Path,
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the key of each provider's cluster by its URN, in the state and in the preview."""
    before, after = (
        {
            urn: _of_provider(provider, folder)
            for urn, provider in side.items()
            if provider.type == _PROVIDER_TYPE
        }
        for side in (old, new)
    )
    old_keys, new_keys = {}, {}
    for urn in before | after:
        # The state may name another machine's kubeconfig, and the preview may not know its own.
        known = [key for key in (after.get(urn), before.get(urn)) if key is not None]
        is_alone = max(len(before), len(after)) == 1
        settings = _settings(new.get(urn) or old[urn])
        new_keys[urn] = (
            known[0] if known else "" if is_alone else digest(settings, UNKNOWN in settings and urn)
        )
        old_keys[urn] = known[-1] if known and urn in replaced else new_keys[urn]
    return old_keys, new_keys


def _of_provider(provider: StackResource, folder: Path) -> str | None:
    """Returns the key of a provider's cluster, or None if its kubeconfig cannot be read."""
    given, context, cluster = settings = _settings(provider)
    if not any(settings):
        return ""
    with suppress(RemoteError, ValueError, RuntimeError):
        return _key(kubeconfig.server_of(given, context, cluster, folder))
    return None


def _settings(provider: StackResource) -> list[str]:
    return [as_text(provider.inputs.get(key)) for key in ("kubeconfig", "context", "cluster")]


def of_choice(choice: ClusterChoice) -> str:
    """Returns the key of the cluster that `--kubeconfig` and `--context` choose."""
    return "" if choice == CURRENT else _key(kubeconfig.load(choice).cluster.server)


def _key(server: str) -> str:
    with suppress(RemoteError):
        if server.rstrip("/") == kubeconfig.load(CURRENT).cluster.server.rstrip("/"):
            return ""
    return digest(server.rstrip("/"))
