"""Reads kubeconfigs by the rules of client-go's `clientcmd`, which kubectl and the provider use.

No message from here quotes a file, since any line of it may hold a credential.
"""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError, model_validator

from scrapeplan.errors import RemoteError, suggestion
from scrapeplan.inventory.resources import Json, as_mapping, as_text
from scrapeplan.sources import files
from scrapeplan.sources.cluster.choice import ClusterChoice

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _KubeconfigEntry(BaseModel):
    """A part of a kubeconfig. Neither its repr nor its errors show its values."""

    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: name.replace("_", "-"), hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Extension(_KubeconfigEntry):
    name: str = ""
    extension: Any = None


class ClusterEntry(_KubeconfigEntry):
    server: str = Field(min_length=1)
    certificate_authority: str = ""
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []


class Variable(_KubeconfigEntry):
    name: str
    value: str = ""


class Exec(_KubeconfigEntry):
    command: str
    args: list[str] = []
    env: list[Variable] = []
    api_version: str = Field(alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = Field(
        "", alias="interactiveMode"
    )


class AuthProvider(_KubeconfigEntry):
    name: str
    config: dict[str, Any] = {}


class User(_KubeconfigEntry):
    client_certificate: str = ""
    client_certificate_data: Base64Bytes = b""
    client_key: str = ""
    client_key_data: Base64Bytes = b""
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _ContextEntry(_KubeconfigEntry):
    cluster: str = ""
    user: str = ""


@dataclass(frozen=True, slots=True)
class KubeContext:
    """A kubeconfig's context, with the cluster and the user that it names."""

    # None in a pod that has no kubeconfig.
    name: str | None
    cluster: ClusterEntry
    user: User
    user_name: str
    # The files that hold the two entries. An entry's paths are relative to its own file.
    cluster_file: Path
    user_file: Path


_Model = TypeVar("_Model", bound=_KubeconfigEntry)
_Documents = dict[Path, Json]


def load(choice: ClusterChoice) -> KubeContext:
    """Returns the chosen context or, in a pod that has none, the pod's service account."""
    named, documents = _files_of(choice.kubeconfig)
    if name := choice.context or _current_context(documents):
        return _context(name, documents, named)
    if "KUBERNETES_SERVICE_HOST" in os.environ and not choice.kubeconfig:
        return _in_cluster()
    if not any(documents.values()):
        raise RemoteError(f"There is no kubeconfig at {named}. Set KUBECONFIG to the cluster's.")
    raise RemoteError(
        f"The kubeconfig {named} has no current context. Run `kubectl config use-context NAME`."
    )


def server_of(given: str, context: str, cluster: str, folder: Path) -> str:
    """Returns the API server of a Pulumi provider's `kubeconfig`, `context` and `cluster`.

    `given` is a kubeconfig's content, its path from `folder`, or empty for the default one.
    """
    if "server" in given and ("\n" in given or "{" in given):
        documents = {folder: _parsed(given.encode(), folder)}
    else:
        documents = _files_of(given and str(folder / Path(given).expanduser()))[1]
    if cluster:
        return as_text(
            as_mapping(_entries(documents, "cluster").get(cluster, [{}])[0]).get("server")
        )
    return _context(context or _current_context(documents), documents, "").cluster.server


def _files_of(given: str | None) -> tuple[str, _Documents]:
    """Reads the given kubeconfig file, or else those in $KUBECONFIG or ~/.kube/config.

    Returns their name for error messages, and each file's content by its path.
    """
    named = given or os.environ.get("KUBECONFIG") or "~/.kube/config"
    listed = [named] if given else filter(None, named.split(os.pathsep))
    paths = (Path(path).expanduser() for path in listed)
    return named, {path: read(path) for path in paths if given or path.exists()}


def _current_context(documents: _Documents) -> str:
    """Returns the current context's name. The first file that sets it decides."""
    names = (document.get("current-context") for document in documents.values())
    return str(next(filter(None, names), ""))


def read(path: Path) -> Json:
    """Returns the content of one kubeconfig. An empty file is an empty kubeconfig."""
    try:
        content = path.read_bytes() if path.is_file() else _read_once(path)
    except OSError as error:
        raise RemoteError(f"The kubeconfig {path} cannot be read: {error.strerror}.") from None
    return _parsed(content, path)


def _parsed(content: bytes, path: Path) -> Json:
    try:
        text = files.decoded(content)
        try:
            document = json.loads(text)  # PyYAML refuses the tabs that JSON may have.
        except ValueError:
            document = next(yaml.safe_load_all(text), None)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise RemoteError(f"The kubeconfig {where} is not valid YAML.") from None
    if not isinstance(document, dict | None):
        raise RemoteError(f"The kubeconfig {path} cannot be used: it is not a mapping.")
    return document or {}


def content(data: bytes, path: str, beside: Path, field: str) -> bytes:
    """Returns a certificate, key or token: the inline `data`, or else the file at `path`.

    `path` is relative to the kubeconfig `beside`. With neither, the result is empty.
    """
    if data or not path:
        return data
    try:
        return (beside.parent / path).read_bytes()
    except (OSError, ValueError) as error:
        # The path is not shown: people paste the credential itself there.
        reason = getattr(error, "strerror", "it is not a path")
        raise RemoteError(
            f"The file that `{field}` names in the kubeconfig {beside} cannot be read: {reason}."
        ) from None


@cache
def _read_once(pipe: Path) -> bytes:
    """Reads a pipe such as `<(command)` and keeps the content, since it can be read only once."""
    return pipe.read_bytes()


def _context(name: str, documents: _Documents, named: str) -> KubeContext:
    """Looks up a context with its cluster and user. `named` is the kubeconfig's name in errors."""

    def required(kind: str, wanted: str, model: type[_Model]) -> tuple[_Model, Path]:
        entries = _entries(documents, kind)
        if wanted not in entries:
            fix = suggestion(wanted, entries) if entries else "Check the path."
            raise RemoteError(f'The kubeconfig {named} has no {kind} "{wanted}". {fix}')
        fields, path = entries[wanted]
        try:
            return model.model_validate(fields or {}), path
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, (kind, *first["loc"])))
            raise RemoteError(
                f'The kubeconfig {path} cannot be used: {field} of "{wanted}": {first["msg"]}.'
            ) from None

    names, path = required("context", name, _ContextEntry)
    cluster, cluster_file = required("cluster", names.cluster, ClusterEntry)
    # As for kubectl, a user that is not there is an anonymous one.
    has_user = names.user in _entries(documents, "user")
    user, user_file = required("user", names.user, User) if has_user else (User(), path)
    return KubeContext(name, cluster, user, names.user, cluster_file, user_file)


def _entries(documents: _Documents, kind: str) -> dict[str, tuple[Any, Path]]:
    """Returns the contexts, clusters or users by name, each from the first file that has it."""
    by_name: dict[str, tuple[Any, Path]] = {}
    for path, document in documents.items():
        entries = document.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise RemoteError(f"The kubeconfig {path} cannot be used: `{kind}s` is not a list.")
        names = [str(entry.get("name", "")) for entry in entries]
        for name, entry in zip(names, entries, strict=True):
            if names.count(name) > 1:
                raise RemoteError(f'The kubeconfig {path} has two {kind}s "{name}". Remove one.')
            by_name.setdefault(name, (entry.get(kind), path))
    return by_name


def _in_cluster() -> KubeContext:
    """Returns the context of the pod's service account, as client-go's `rest.InClusterConfig`."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    token = SERVICE_ACCOUNT / "token"
    if not token.exists():
        raise RemoteError(
            f"There is no kubeconfig, and this pod has no token at {token}. "
            "Set KUBECONFIG, or `automountServiceAccountToken: true`."
        )
    cluster = ClusterEntry.model_validate({"server": server, "certificate-authority": "ca.crt"})
    return KubeContext(None, cluster, User(tokenFile=token.name), "", token, token)
