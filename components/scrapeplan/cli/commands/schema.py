import json

from scrapeplan.intents.specs import Monitor


def schema() -> None:
    """Print the JSON Schema of a Monitor spec, for editors."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | Monitor.model_json_schema(), indent=2))
