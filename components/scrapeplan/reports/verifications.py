"""The comparison with a running Prometheus, as text and as JSON."""

from collections import Counter
from typing import get_args

from scrapeplan.features.verify.records import Status, Verification, VerifiedTarget
from scrapeplan.inventory.resources import Json
from scrapeplan.reports.targets import address, target_json
from scrapeplan.reports.text import printable, ref_json
from scrapeplan.sources.prometheus.client import ActiveTarget


def as_text(verification: Verification) -> str:
    """Returns a report that lists problems, and only counts up and unpredicted targets."""
    pairs, lines = verification.pairs, []
    for pair in pairs:
        if pair.status not in ("up", "not-predicted"):
            lines += [f"{pair.status.upper():<11}{_target_name(pair)}", f"{'':<11}{pair.detail}"]
    unpredicted = Counter(
        (pair.active.pool, pair.detail)
        for pair in pairs
        if pair.status == "not-predicted" and pair.active
    )
    for (pool, why), count in unpredicted.items():
        lines.append(f"Not predicted: {count} in {pool}: {why}.")
    shard = "" if verification.shard is None else f", shard {verification.shard}"
    who = f" ({verification.server}{shard})" if verification.server else ""
    counts = Counter(pair.status.replace("-", " ") for pair in pairs)
    tally = ", ".join(f"{n} {status}" for status, n in counts.items()) or "no targets"
    lines.append(f"{verification.url}{who}: {tally}")
    return "".join(f"{printable(line)}\n" for line in lines)


def verification_json(verification: Verification) -> Json:
    counts = Counter(pair.status for pair in verification.pairs)
    return {
        "url": verification.url,
        "prometheus": ref_json(verification.server) if verification.server else None,
        "shard": verification.shard,
        "counts": {status: counts[status] for status in get_args(Status)},
        "targets": [
            {
                "status": pair.status,
                "detail": pair.detail,
                "predicted": target_json(pair.predicted) if pair.predicted else None,
                "actual": _active_json(pair.active) if pair.active else None,
            }
            for pair in verification.pairs
        ],
    }


def _target_name(pair: VerifiedTarget) -> str:
    predicted, active = pair.predicted, pair.active
    if active:
        return f"{f'{predicted.object}  ' if predicted else ''}{active.url}  {active.pool}"
    return f"{predicted.object}  {address(predicted)}  {predicted.pool}" if predicted else ""


def _active_json(active: ActiveTarget) -> Json:
    return {
        "pool": active.pool,
        "url": active.url,
        "labels": dict(active.labels),
        "health": active.health,
        "lastError": active.last_error,
    }
