"""Addresses as a table and as JSON."""

import json
from collections.abc import Sequence

from scrapeplan.features.resolve.records import Address, Change, Resolution
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.reports.columns import aligned
from scrapeplan.reports.text import SCHEMA_VERSION, ref_json


def as_table(addresses: Sequence[Address]) -> str:
    rows = [("ADDRESS", "OWNER", "POD", "DNS NAME", "IDENTITY")]
    for each in addresses:
        details = (each.pod or "-", each.dns_name or "-", each.identity or "-")
        rows.append((each.address, str(_owner(each)), *details))
    return aligned(rows)


def resolution_json(resolution: Resolution) -> Json:
    return {
        "status": resolution.status,
        "message": resolution.message,
        "addresses": list(map(_address_json, resolution.addresses)),
    }


def as_line(change: Change) -> str:
    fields = {
        "schemaVersion": SCHEMA_VERSION,
        "status": change.status,
        "message": change.message,
        "added": list(map(_address_json, change.added)),
        "removed": list(map(_address_json, change.removed)),
    }
    return json.dumps(fields) + "\n"


def _address_json(each: Address) -> Json:
    return {
        "address": each.address,
        "host": each.host,
        "port": each.port,
        "pod": each.pod,
        "owner": ref_json(_owner(each)),
        "dnsName": each.dns_name,
        "identity": each.identity,
    }


def _owner(each: Address) -> Ref:
    return Ref(each.owner_kind, each.namespace, each.owner_name)
