"""Tells a target that is deleted with its workload from one whose workload is left unscraped."""

import re
from collections import defaultdict
from functools import cached_property

from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated.making import Operated
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.targets.prometheus.scraping import Target

_TAG_OR_DIGEST = re.compile(r"(:[^/@]*)?(@.*)?$")


class Retirements:
    """The workloads that a change deletes or scales to zero, with nothing in their place."""

    def __init__(self, before: Side, after: Side) -> None:
        self._before, self._after = before, after

    def include(self, target: Target) -> bool:
        """Returns whether a lost target's workload is retired, so that the loss is meant."""
        after = self._after.inventory
        if Ref("Namespace", "", target.object.namespace) in self._after.deleted_namespaces(target):
            return True
        if workload := after.get(target.object):
            return workloads.is_scaled_to_zero(workload)
        if target.is_unlisted:
            return self._owner_was_deleted(target)
        if operated := self._before.analysis.prediction.cluster.operated_by_ref.get(target.object):
            return not self._still_runs(target.object, operated)
        old_workload = self._before.inventory.get(target.object)
        if old_workload and old_workload.ref.kind in kinds.WORKLOADS:
            return (
                not _images(old_workload)
                & self._images_of_new_workloads[old_workload.ref.namespace]
            )
        return True

    def _still_runs(self, owner: Ref, operated: Operated) -> bool:
        """Returns whether an operator still makes these pods, perhaps for a renamed resource."""
        before, after = (side.analysis.prediction.cluster for side in (self._before, self._after))
        scraped = {target.object for target in self._after.targets}
        return owner in after.operated_by_ref or any(
            new.ref[:2] == operated.ref[:2]
            and new.ref not in before.operated_by_ref
            and new.ref not in scraped
            for new in after.operated
        )

    def _owner_was_deleted(self, target: Target) -> bool:
        """Returns whether whatever runs the pods of a deleted monitor seems to go with it.

        The input lacks those pods, so their Service or a custom resource has to stand for them.
        """
        if target.service:
            return self._after.inventory.was_deleted(target.service)
        before, after = (
            {custom.ref for custom in side.inventory.custom} for side in (self._before, self._after)
        )
        return any(ref.namespace == target.monitor.namespace for ref in before - after)

    @cached_property
    def _images_of_new_workloads(self) -> dict[str, set[str]]:
        """Returns the images of added, unscraped workloads, by namespace.

        A new workload with a deleted workload's image is taken to be that workload, renamed.
        """
        images = defaultdict[str, set[str]](set)
        scraped = {target.object for target in self._after.targets}
        for workload in self._after.inventory.of_kind(*kinds.WORKLOADS):
            if not self._before.inventory.get(workload.ref) and workload.ref not in scraped:
                images[workload.ref.namespace] |= _images(workload)
        return images


def _images(workload: Resource) -> set[str]:
    """Returns the images of a workload's containers, without tag or digest."""
    containers = dig(workloads.template(workload), "spec").get("containers", ())
    return {_TAG_OR_DIGEST.sub("", container.get("image", "")) for container in containers} - {""}
