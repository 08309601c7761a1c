"""What a workload's volumes hold."""

from scrapeplan.inventory.dotted_fields import values_at
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource

_CONFIG_MAPS = ("spec.volumes.configMap.name", "spec.volumes.projected.sources.configMap.name")


def config_maps(workload: Resource) -> set[Ref]:
    """Returns the ConfigMaps that the workload mounts, projected ones included."""
    template = workloads.template(workload)
    names = (name for field in _CONFIG_MAPS for _, name in values_at(template, field))
    return {Ref("ConfigMap", workload.ref.namespace, str(name)) for name in names}
