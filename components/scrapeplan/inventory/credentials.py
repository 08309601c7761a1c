"""The credentials that a monitor may hold in plain text."""

import re
from typing import Any

_HIDDEN = "HIDDEN"


def hidden(value: Any, field: str = "") -> Any:
    """Returns a field's value without headers, and without the user and password of a proxy."""
    if field == "headers" and isinstance(value, list):
        return [_HIDDEN] * len(value)
    if isinstance(value, dict):
        return {name: hidden(each, str(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [hidden(each, field) for each in value]
    if isinstance(value, str) and field.lower() in ("proxyurl", "proxy_url"):
        return re.sub(r"(?s)^(\w+://)?.*@", rf"\1{_HIDDEN}@", value)
    return value
