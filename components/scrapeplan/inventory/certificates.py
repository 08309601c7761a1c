"""What is kept of cert-manager's Certificates: the Secret that each fills, and for which names."""

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Resource, as_mapping, as_text, as_texts


def is_certificate(body: Json) -> bool:
    return (kinds.group_of(body["apiVersion"]), body["kind"]) == ("cert-manager.io", "Certificate")


def kept_spec(body: Json) -> Json:
    """Returns a Certificate's Secret and names. Go ignores `commonName`, so that is left out."""
    spec = as_mapping(body.get("spec"))
    names = {field: list(as_texts(spec.get(field))) for field in ("dnsNames", "ipAddresses")}
    return {"secretName": as_text(spec.get("secretName")), **names}


def by_secret(inventory: Inventory, namespace: str) -> dict[str, Resource]:
    """Returns a namespace's Certificates by the names of their Secrets."""
    custom = inventory.custom_in(namespace)
    return {
        cert.spec["secretName"]: cert for cert in custom if is_certificate(cert.body) and cert.spec
    }


def covers(certificate: Resource, name: str) -> bool:
    """Returns whether a Certificate is valid for a name. Models Go's `VerifyHostname`."""
    host = name.lower().removesuffix(".")
    spellings = {host, f"*.{host.partition('.')[2]}"}
    names = {dns_name.lower() for dns_name in certificate.spec["dnsNames"]}
    return bool(spellings & names) or name in certificate.spec["ipAddresses"]
