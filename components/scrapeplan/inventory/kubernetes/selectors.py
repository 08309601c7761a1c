"""Kubernetes label selectors."""

from scrapeplan.inventory.resources import Json, Labels


def matches(selector: Json, labels: Labels) -> bool:
    """Returns whether the labels meet every requirement. An empty selector matches everything."""
    if "matchLabels" in selector and not selector["matchLabels"].items() <= labels.items():
        return False
    expressions = selector.get("matchExpressions")
    return not expressions or all(_meets(expression, labels) for expression in expressions)


def requirements(selector: Json) -> list[Json]:
    """Returns a selector as a list of `matchExpressions`, its `matchLabels` first."""
    equalities = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in sorted(selector.get("matchLabels", {}).items())
    ]
    return [*equalities, *selector.get("matchExpressions", ())]


def unmet(selector: Json, labels: Labels) -> list[Json]:
    """Returns the requirements that the labels do not meet."""
    return [
        requirement for requirement in requirements(selector) if not _meets(requirement, labels)
    ]


def equalities(selector: Json) -> dict[str, str]:
    """Returns the labels that must have one exact value, which is all that a Service can ask."""
    if "matchExpressions" not in selector:
        return dict(sorted(selector.get("matchLabels", {}).items()))
    return {
        requirement["key"]: requirement["values"][0]
        for requirement in requirements(selector)
        if requirement["operator"] == "In" and len(requirement.get("values", ())) == 1
    }


def describe(requirement: Json) -> str:
    """Returns a requirement as `kubectl --selector` spells it."""
    key, values = requirement["key"], requirement.get("values", ())
    match requirement["operator"], len(values):
        case "In", 1:
            return f"{key}={values[0]}"
        case "NotIn", 1:
            return f"{key}!={values[0]}"
        case "Exists", _:
            return str(key)
        case "DoesNotExist", _:
            return f"!{key}"
        case operator, _:
            return f"{key} {operator.lower()} ({','.join(values)})"


def _meets(requirement: Json, labels: Labels) -> bool:
    value = labels.get(requirement["key"])
    match requirement["operator"]:
        case "In":
            return value in requirement.get("values", ())
        case "NotIn":
            return value not in requirement.get("values", ())
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case _:
            return False
