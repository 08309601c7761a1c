"""Choosing the cluster and the credentials, as Pulumi's provider would."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config

from scrapeplan.errors import RemoteError


def connect() -> Any:
    """Returns a client for the current context or, in a pod with no kubeconfig, its cluster."""
    named = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(each).expanduser() for each in named.split(os.pathsep) if each)
    files = [path for path in paths if path.is_file()]
    if not files and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise RemoteError(f"There is no kubeconfig at {named}. Set KUBECONFIG to the cluster's.")
    settings = client.Configuration()
    try:
        with _logged_errors() as logged:
            if files:
                joined = os.pathsep.join(map(str, files))
                config.load_kube_config(
                    joined, _current_context(files), settings, persist_config=False
                )
            else:
                config.load_incluster_config(settings)
    except yaml.YAMLError as error:
        # Its message would quote the file, which holds credentials.
        raise RemoteError(f"The kubeconfig {named} is not valid YAML.") from error
    except Exception as error:  # A malformed file makes the client raise errors of any type.
        raise RemoteError(f"The kubeconfig {named} cannot be used: {error}") from error
    if logged:
        raise RemoteError(f"The kubeconfig's credential plugin failed: {logged[0].getMessage()}")
    settings.retries = False
    return client.ApiClient(settings)


def _current_context(files: list[Path]) -> str | None:
    """The first file decides, as in Go. The Python client would pick another cluster: the last."""
    contexts = ((yaml.safe_load(file.read_bytes()) or {}).get("current-context") for file in files)
    return next(filter(None, contexts), None)


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    """The client only logs a credential plugin's failure, and goes on as an anonymous user."""
    handler = BufferingHandler(capacity=100)
    handler.setLevel(logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.root.removeHandler(handler)
