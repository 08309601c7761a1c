"""Registering one Kubernetes object with Pulumi's provider."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import pulumi

from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.pulumi import urns


def for_provider(metadata: Json, annotations: Mapping[str, str] | None = None) -> Json:
    """An object's metadata with the annotations that steer the provider."""
    merged = {**metadata["annotations"], **ownership.OBJECT_ANNOTATIONS, **(annotations or {})}
    return metadata | {"annotations": merged}


def register(
    name: str,
    kind: str,
    fields: Mapping[str, Any],
    opts: pulumi.ResourceOptions,
    is_patch: bool = False,
) -> pulumi.CustomResource:
    """Registers a Kubernetes object, or a patch of one, as a Pulumi resource.

    The SDK's typed classes have the same type tokens, but are slow to import and to run.
    """
    api_version = kinds.KINDS[kind].api_version
    token = urns.type_token(kind, is_patch)
    opts.version = _sdk_version()
    return pulumi.CustomResource(
        token, name, {"apiVersion": api_version, "kind": kind, **fields}, opts
    )


@cache
def _sdk_version() -> str:
    return version("pulumi_kubernetes")
