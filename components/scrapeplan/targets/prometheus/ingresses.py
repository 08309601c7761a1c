"""The targets that the discovery role `ingress` finds."""

from dataclasses import dataclass
from functools import cached_property

from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.resources import (
    Labels,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
)
from scrapeplan.targets.prometheus import meta_labels


@dataclass(frozen=True)
class Ingress:
    """Its fields are read leniently: most inputs have Ingresses, and no job that probes them."""

    resource: Resource

    @cached_property
    def meta_labels(self) -> Labels:
        """Returns the labels that all its targets share, as Prometheus's `ingressLabels` does."""
        name = as_text(self.resource.spec.get("ingressClassName"))
        return {
            meta_labels.NAMESPACE: self.resource.ref.namespace,
            **meta_labels.of_fields("ingress", class_name=name),
            **meta_labels.of_object("ingress", self.resource.metadata),
        }

    @cached_property
    def targets(self) -> list[tuple[str, Labels]]:
        """Returns a host and its own labels for each path of each rule, as `buildIngress` does."""
        spec, targets = self.resource.spec, list[tuple[str, Labels]]()
        secured = [
            host for tls in as_mappings(spec.get("tls")) for host in as_texts(tls.get("hosts"))
        ]
        for rule in as_mappings(spec.get("rules")):
            host = as_text(rule.get("host"))
            scheme = (
                "https" if any(_tls_host_matches(pattern, host) for pattern in secured) else "http"
            )
            for http_path in as_mappings(as_mapping(rule.get("http")).get("paths")) or [{}]:
                path = as_text(http_path.get("path")) or "/"
                labels = meta_labels.of_fields("ingress", scheme=scheme, host=host, path=path)
                targets.append((host, labels))
        return targets

    @cached_property
    def has_unknown_value(self) -> bool:
        """Returns whether rendering lacked the value of a variable in its name, labels or URLs."""
        return names.UNKNOWN in str([self.resource.ref, self.resource.labels, self.targets])


def _tls_host_matches(pattern: str, host: str) -> bool:
    """Returns whether a TLS host covers a rule's host, as `matchesHostnamePattern` does."""
    first, *rest = pattern.split(".")
    return pattern == host or (first == "*" and rest == host.split(".")[1:])
