"""Targets as a table and as JSON."""

from collections.abc import Sequence
from itertools import compress
from urllib.parse import urlencode

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.reports.columns import aligned
from scrapeplan.reports.text import ref_json
from scrapeplan.targets.prometheus.scraping import Target


def target_json(target: Target) -> Json:
    return {
        "pool": target.pool,
        "object": ref_json(target.object),
        "scheme": target.scheme,
        "port": target.port,
        "path": target.path,
        "url": target.url,
        "labels": dict(target.labels),
        "interval": target.interval,
        "timeout": target.timeout,
        "monitor": ref_json(target.monitor),
        "prometheus": ref_json(target.server) if target.server else None,
    }


def address(target: Target) -> str:
    """Returns the target's URL, with `<pod>` as the host if the pod is a stand-in."""
    query = f"?{urlencode(target.params, doseq=True)}" if target.probed else ""
    return target.url or f"{target.scheme}://<pod>:{target.port}{target.path}{query}"


def as_table(targets: Sequence[Target], with_labels: bool) -> str:
    """Returns the targets as an aligned table. It names their servers only if there are several."""
    has_several_servers = len({target.server for target in targets}) > 1
    shown = [True, True, True, True, True, has_several_servers, with_labels]
    rows = [("OBJECT", "URL", "JOB", "EVERY", "POOL", "PROMETHEUS", "LABELS")]
    for target in sorted(targets, key=lambda target: (target.object.namespace, target.object)):
        labels = ",".join(f"{name}={value}" for name, value in target.labels.items())
        what = (str(target.object), address(target), target.labels.get("job", ""), target.interval)
        rows.append((*what, target.pool, _server_name(target.server), labels))
    return aligned(list(compress(row, shown)) for row in rows)


def _server_name(ref: Ref | None) -> str:
    if ref is None:
        return ""
    return ref.qualified if ref.kind in kinds.SERVERS else str(ref)
