"""Addresses as a table and as JSON."""

import json
from collections.abc import Sequence

from scrapeplan.features.resolve.records import Address, Change, Resolution
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.reports.columns import aligned
from scrapeplan.reports.text import SCHEMA_VERSION, ref_json


def as_table(addresses: Sequence[Address]) -> str:
    """Returns resolved addresses as an aligned table, with each one's owner and pod."""
    rows = [("ADDRESS", "OWNER", "POD", "DNS NAME", "IDENTITY")]
    for address in addresses:
        details = (address.pod or "-", address.dns_name or "-", address.identity or "-")
        rows.append((address.address, str(_owner_ref(address)), *details))
    return aligned(rows)


def resolution_json(resolution: Resolution) -> Json:
    return {
        "status": resolution.status,
        "message": resolution.message,
        "addresses": list(map(_address_json, resolution.addresses)),
    }


def as_line(change: Change) -> str:
    """Returns a change of addresses as one line of JSON."""
    fields = {
        "schemaVersion": SCHEMA_VERSION,
        "status": change.status,
        "message": change.message,
        "added": list(map(_address_json, change.added)),
        "removed": list(map(_address_json, change.removed)),
    }
    return json.dumps(fields) + "\n"


def _address_json(address: Address) -> Json:
    return {
        "address": address.address,
        "host": address.host,
        "port": address.port,
        "pod": address.pod,
        "owner": ref_json(_owner_ref(address)),
        "dnsName": address.dns_name,
        "identity": address.identity,
    }


def _owner_ref(address: Address) -> Ref:
    return Ref(address.owner_kind, address.namespace, address.owner_name)
