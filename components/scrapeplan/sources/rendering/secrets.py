"""The values of Secrets, and how a program's errors and the cache are kept free of them."""

import base64
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from scrapeplan.inventory import credentials, kinds
from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources import alertmanager_secrets
from scrapeplan.sources.rendering.records import BrokenError, digest, leaves, mapping, with_texts

# How SOPS begins a value.
ENCRYPTED = "ENC[AES256_GCM,"
_ALERTMANAGER_KEYS = ("alertmanager.yaml", "alertmanager.yml")
# Shorter text, such as `true` or a port, turns up everywhere by chance.
_SHORTEST = 6
# A chart's values may pass these on, and the operator knows no other word in their place.
_WORDS = {"replace", "labeldrop", "labelkeep", "labelmap", "hashmod", "lowercase", "uppercase"}


def entries(body: Json) -> dict[str, str]:
    """Returns the text under each key of a ConfigMap or a Secret."""
    coded, plain = ("data", "stringData") if is_secret(body) else ("binaryData", "data")
    decoded = {key: _decoded(as_text(value)) for key, value in mapping(body, coded).items()}
    return decoded | {key: as_text(value) for key, value in mapping(body, plain).items()}


def is_secret(body: Json) -> bool:
    return body.get("kind") == "Secret" and body.get("apiVersion") == "v1"


def values_in(secret: Ref, text: str) -> Json:
    """Returns the Helm values in a Secret's entry. An error quotes nothing from it."""
    try:
        parsed = [document.data for document in documents.parse(text, last_key_wins=True)]
    except documents.DocumentError as error:
        raise BrokenError(f"the values in {secret} are not valid YAML") from error
    if parsed and not isinstance(parsed[0], dict):
        raise BrokenError(f"the values in {secret} are not a mapping")
    return mapping(parsed[0]) if parsed else {}


def texts_in(value: str) -> set[str]:
    """Returns a Secret's value, each value in it if it is YAML, and all of these in base64."""
    texts = {value.strip()}
    with suppress(documents.DocumentError):
        parsed = [document.data for document in documents.parse(value, last_key_wins=True)]
        texts |= {as_text(leaf).strip() for _, leaf in leaves(parsed)}
    texts = {text for text in texts - _WORDS if len(text) >= _SHORTEST and ENCRYPTED not in text}
    return texts | {base64.b64encode(text.encode()).decode() for text in texts}


def values_of(bodies: Iterable[Json]) -> set[str]:
    """Returns every text by which a value of these objects' Secrets could be recognised."""
    texts = set[str]()
    for body in filter(is_secret, bodies):
        # Alertmanager's routes and receivers' names are kept, and are no secret.
        kept = {as_text(leaf) for _, leaf in leaves(alertmanager_secrets.routing_in(body))}
        texts |= {text for value in entries(body).values() for text in texts_in(value)} - kept
    return texts


def without_secret_values(bodies: list[Json]) -> list[Json]:
    """Returns the objects with only the keys of each Secret, and Alertmanager's routes.

    A Prometheus's additional jobs and Alertmanager's configuration keep a digest, so that an edit
    to them shows. So does the URL of an AlertmanagerConfig's receiver, which often holds a token.
    """
    servers = (obj for obj in bodies if obj.get("kind") in kinds.SERVERS)
    jobs = [mapping(obj, "spec", "additionalScrapeConfigs").get("name") for obj in servers]

    def empty(body: Json) -> Json:
        metadata = {k: v for k, v in mapping(body, "metadata").items() if k != "annotations"}
        has_jobs = metadata.get("name") in jobs
        data = {
            key: digest(value) if has_jobs or key in _ALERTMANAGER_KEYS else ""
            for key, value in entries(body).items()
        }
        emptied = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}
        return alertmanager_secrets.with_routing_of(body, emptied)

    return [empty(obj) if is_secret(obj) else _without_receiver_urls(obj) for obj in bodies]


def _without_receiver_urls(body: Json) -> Json:
    if body.get("kind") != "AlertmanagerConfig" or "receivers" not in mapping(body, "spec"):
        return body

    def digest_if_url(text: str) -> str:
        return digest(text) if "://" in text else text

    receivers = with_texts(body["spec"]["receivers"], digest_if_url, keys=False)
    return body | {"spec": body["spec"] | {"receivers": receivers}}


def occur_in(data: Any, secrets: Collection[str]) -> bool:
    """Whether any of the texts occurs anywhere in the data."""
    text = json.dumps(data) if secrets else ""
    return any(json.dumps(secret)[1:-1] in text for secret in secrets)


def redacted(message: str, secrets: Collection[str]) -> str:
    """Returns a program's error message without the values that it quotes."""
    return credentials.replace_secrets(message, secrets, "redacted")


def _decoded(value: str) -> str:
    try:
        return base64.b64decode("".join(value.split()), validate=True).decode(errors="replace")
    except ValueError:
        return value
