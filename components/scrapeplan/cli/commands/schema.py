import json
from typing import Annotated, Literal

import typer

from scrapeplan.intents.specs import Monitor
from scrapeplan.repository_settings import RepositorySettings


def schema(
    subject: Annotated[
        Literal["monitor", "repository"],
        typer.Argument(help="A Monitor spec, or a repository's .scrapeplan.yaml."),
    ] = "monitor",
) -> None:
    """Print the JSON Schema of a Monitor spec or of .scrapeplan.yaml, for editors."""
    model = Monitor if subject == "monitor" else RepositorySettings
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | model.model_json_schema(), indent=2))
