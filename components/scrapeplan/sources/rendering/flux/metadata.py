"""The labels and annotations that Flux puts on what it applies."""

from pydantic import Field

from scrapeplan.inventory.resources import Json
from scrapeplan.sources.rendering.records import Rendered, merged
from scrapeplan.sources.rendering.specs import Spec


class CommonMetadata(Spec):
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


def applied(body: Json, common: CommonMetadata, deployer: Rendered) -> Json:
    """Returns an object with `commonMetadata`, and the labels that name its deployer."""
    owner = {
        f"{deployer.group}/name": deployer.ref.name,
        f"{deployer.group}/namespace": deployer.ref.namespace,
    }
    added = {"labels": common.labels | owner}
    if common.annotations:
        added["annotations"] = common.annotations
    return merged(body, {"metadata": added})
