"""What resolving gives. `Address`, `Resolution` and `Change` are public."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal

from scrapeplan.inventory.istio.service_entries import ip_version

Status = Literal["ok", "no-endpoints", "no-port", "not-found"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    # An IP without brackets, or a host name.
    host: str
    port: int | None
    # The owner is a pod's topmost controller, or else the object that lists the address.
    owner_kind: str
    owner_name: str
    # The namespace of the owner and the pod. Empty for a Node.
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
    # For people to read: why there is no address, or a warning about the addresses.
    message: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """How the addresses have changed. Apply `removed` first: one added again has new details."""

    status: Status
    added: tuple[Address, ...] = ()
    removed: tuple[Address, ...] = ()
    message: str = ""


def resolution_of(addresses: Iterable[Address], otherwise: str, remark: str = "") -> Resolution:
    """Returns the addresses sorted and unique, or "no-endpoints" with the message `otherwise`."""
    unique = {_key(address): address for address in sorted(addresses, key=_order)}
    if not unique:
        return Resolution(status="no-endpoints", message=otherwise)
    return Resolution(status="ok", addresses=tuple(unique.values()), message=remark)


def changes(resolutions: Iterable[Resolution]) -> Iterator[Change]:
    """Yields the first resolution in full, and then each difference from the one before."""
    status, before = None, dict[object, Address]()
    for resolution in resolutions:
        current = {_key(address): address for address in resolution.addresses}
        added = tuple(address for key, address in current.items() if before.get(key) != address)
        removed = tuple(address for key, address in before.items() if key not in current)
        if added or removed or resolution.status != status:
            yield Change(
                status=resolution.status, added=added, removed=removed, message=resolution.message
            )
        status, before = resolution.status, current


def _key(address: Address) -> object:
    """Returns what identifies an address. A pod keeps it when its owner or DNS name changes."""
    return (
        address.address,
        address.namespace,
        address.pod or (address.owner_kind, address.owner_name),
    )


def _order(address: Address) -> tuple[object, ...]:
    """Returns a sort key: IPv4, then IPv6, each in numeric order, and then host names."""
    version = ip_version(address.host)
    place = (version, int(ip_address(address.host))) if version else (7, address.host)
    owner = (address.namespace, address.owner_kind, address.owner_name)
    return (
        *place,
        address.port or 0,
        *owner,
        address.pod or "",
        address.dns_name or "",
        address.identity or "",
    )
