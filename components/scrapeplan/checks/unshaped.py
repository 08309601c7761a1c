"""Reading fields whose types nobody has checked. What has the wrong type counts as absent."""

from scrapeplan.inventory import shapes
from scrapeplan.inventory.conforming import ShapeError
from scrapeplan.inventory.resources import Json, as_text


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def texts(value: object) -> list[str]:
    return [as_text(each) for each in value] if isinstance(value, list) else []


def selector(value: object) -> Json | None:
    """None if it is no label selector."""
    try:
        conformed = shapes.conform({"spec": {"selector": value}}, "Deployment")
    except ShapeError:
        return None
    found: Json = conformed["spec"].get("selector", {})
    return found
