"""Values that are not known here, and the objects that cannot be judged without them."""

import re

from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.resources import FieldPath, Json, as_text, dotted
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.deployers import secret_placeholders
from scrapeplan.sources.rendering.records import leaves

PLACEHOLDER = names.UNKNOWN

_SCRAPE_ANNOTATION = (
    r".*annotations\.(scrapeplan|prometheus\.io|k8s\.grafana\.com|field\.cattle\.io)/"
)
_DECISIVE = re.compile(
    r"metadata\.(name|namespace)$|.*\b(labels|replicas)\b|.*[sS]elector\b|.*\bports\b|"
    + _SCRAPE_ANNOTATION
)
# A stand-in for a Secret's value is as good as that value, except in text that is interpreted.
_INTERPRETED = re.compile(rf".*\.regex$|{_SCRAPE_ANNOTATION}(?!.*param_|path$)")


def must_be_certain(body: Json) -> bool:
    """Returns whether an unknown value in this object makes its source count as incomplete.

    An unknown value in an Ingress, or in another scraper's object, is only a gap of the jobs or the
    scraper that read it. One in an Alertmanager or its configuration is only a gap in its routes.
    In an autoscaler's query it matches anything.
    """
    kind = kinds.name_of(str(body.get("apiVersion")), str(body.get("kind")))
    return kind not in (None, "Ingress", *kinds.OTHER_SCRAPERS, *kinds.ONLY_FOR_REPORTS)


def first_decisive_path(body: Json) -> FieldPath | None:
    """Returns the path of an unknown value that decides what is scraped, if there is one."""
    if not must_be_certain(body) or not (
        occur_in(body) or secret_placeholders.has_stand_in(as_text(body))
    ):
        return None
    for path, value in leaves(body):
        is_unknown = occur_in(value) or occur_in(path)
        if is_unknown and is_decisive(body, path):
            return path
        if secret_placeholders.has_stand_in(as_text(value)) and _INTERPRETED.match(dotted(path)):
            return path
    return None


def is_decisive(body: Json, path: FieldPath) -> bool:
    """Returns whether a field of an object decides what is scraped."""
    is_monitor = body.get("kind") in ("Monitor", *kinds.MONITORS)
    return bool(_DECISIVE.match(dotted(path))) or (is_monitor and path[0] == "spec")


def occur_in(data: object) -> bool:
    """Whether the data holds the placeholder for an unknown value, or a SOPS-encrypted value."""
    return secrets.occur_in(data, (PLACEHOLDER, secrets.ENCRYPTED))
