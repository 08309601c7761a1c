"""The options that name a running Prometheus, and say how to sign in to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from scrapeplan.errors import InputError
from scrapeplan.sources.prometheus import client
from scrapeplan.sources.prometheus.client import PASSWORD_VARIABLE, TOKEN_VARIABLE, Prometheus

Urls = Annotated[
    list[str] | None,
    typer.Option(
        "--prometheus",
        metavar="URL",
        help="Ask it which series each target gives today. Repeat it for each server and shard.",
    ),
]
TokenFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help=f"A bearer token. Or set {TOKEN_VARIABLE}.")
]
Username = Annotated[str | None, typer.Option(metavar="NAME", help="For basic auth.")]
PasswordFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help=f"Its password. Or set {PASSWORD_VARIABLE}.")
]
CaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The authority that signed its certificate.")
]


def servers(
    urls: Sequence[str] | None,
    token_file: Path | None,
    username: str | None,
    password_file: Path | None,
    ca_file: Path | None,
) -> list[Prometheus]:
    """Returns a client for each URL. Nothing is sent yet."""
    if not urls:
        if token_file or username or password_file or ca_file:
            raise InputError("There is nothing to sign in to. Give --prometheus URL.")
        return []
    authorization = client.authorization(token_file, username, password_file)
    return [Prometheus(url, authorization, ca_file) for url in sorted(set(urls))]
