"""What resolving gives. `Address`, `Resolution` and `Change` are public."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal

from scrapeplan.inventory.service_entries import ip_version

Status = Literal["ok", "no-endpoints", "no-port", "not-found"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    # An IP without brackets, or a host name.
    host: str
    port: int | None
    # The owner is a pod's topmost controller, or else the object that lists the address.
    owner_kind: str
    owner_name: str
    # The owner's and the pod's. Empty for a Node.
    namespace: str
    pod: str | None = None
    dns_name: str | None = None
    identity: str | None = None

    @property
    def address(self) -> str:
        """`host:port`, ready to dial."""
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Resolution:
    status: Status
    addresses: tuple[Address, ...] = ()
    # For people: why there is no address, or what is doubtful about those that there are.
    message: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """Apply `removed` first. An address that is added again has new details."""

    status: Status
    added: tuple[Address, ...] = ()
    removed: tuple[Address, ...] = ()
    message: str = ""


def found(addresses: Iterable[Address], otherwise: str, remark: str = "") -> Resolution:
    """Returns the addresses sorted and unique, or "no-endpoints" with the message `otherwise`."""
    once = {_key(each): each for each in sorted(addresses, key=_order)}
    if not once:
        return Resolution(status="no-endpoints", message=otherwise)
    return Resolution(status="ok", addresses=tuple(once.values()), message=remark)


def changes(resolutions: Iterable[Resolution]) -> Iterator[Change]:
    """Yields the first resolution in full, and then each difference from the one before."""
    status, before = None, dict[object, Address]()
    for each in resolutions:
        now = {_key(address): address for address in each.addresses}
        added = tuple(address for key, address in now.items() if before.get(key) != address)
        removed = tuple(address for key, address in before.items() if key not in now)
        if added or removed or each.status != status:
            yield Change(status=each.status, added=added, removed=removed, message=each.message)
        status, before = each.status, now


def _key(each: Address) -> object:
    """Returns what identifies an address. A pod keeps it when its owner or DNS name changes."""
    return each.address, each.namespace, each.pod or (each.owner_kind, each.owner_name)


def _order(each: Address) -> tuple[object, ...]:
    version = ip_version(each.host)
    place = (version, int(ip_address(each.host))) if version else (7, each.host)
    owner = (each.namespace, each.owner_kind, each.owner_name)
    return *place, each.port or 0, *owner, each.pod or "", each.dns_name or "", each.identity or ""
