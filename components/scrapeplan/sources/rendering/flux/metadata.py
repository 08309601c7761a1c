"""The labels and annotations that Flux puts on what it applies."""

import re

from pydantic import Field

from scrapeplan.inventory.resources import Json
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.records import Rendered, changed_paths, merged

_OWNER_LABEL = re.compile(r"(kustomize|helm)\.toolkit\.fluxcd\.io/(name|namespace)")


class CommonMetadata(Spec):
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


def with_flux_metadata(body: Json, common: CommonMetadata, deployer: Rendered) -> Json:
    """Returns an object with `commonMetadata`, and the labels that name its deployer."""
    owner = {
        f"{deployer.group}/name": deployer.ref.name,
        f"{deployer.group}/namespace": deployer.ref.namespace,
    }
    added = {"labels": common.labels | owner}
    if common.annotations:
        added["annotations"] = common.annotations
    return merged(body, {"metadata": added})


def differ_beyond_owner_labels(one: Json, other: Json) -> bool:
    """Whether two objects differ in more than the labels that name their deployers."""
    return any(not _OWNER_LABEL.fullmatch(str(path[-1])) for path in changed_paths(one, other))
