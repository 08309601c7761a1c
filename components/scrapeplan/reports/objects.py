"""Objects as manifests that kubectl accepts."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.reports.text import without_commands


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> Any:
    """Represents a YAML string, in double quotes if it holds what CI would take for a command."""
    # Only in double quotes can a log command be escaped. Any `::` may come to start a line.
    is_risky = without_commands(text) != text or re.search(r"\s::", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if is_risky else None)


_Dumper.add_representer(str, _represent_text)

# kubectl reads these as booleans and numbers though PyYAML does not, so they need quotes too.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[yYnN]$|[-+]?[0-9_.]+([eE][-+]?[0-9]+)?$|[-+]?0[oOxXbB][0-9a-fA-F_]+$"),
    list("yYnN-+.0123456789"),
)


def as_yaml(objects: Sequence[Resource]) -> str:
    """Returns the objects as a stream of YAML documents."""
    return as_documents(resource.body for resource in objects)


def as_documents(bodies: Iterable[Json]) -> str:
    """Returns the mappings as a stream of YAML documents, with their keys in order."""
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=1000)


def as_snippet(data: object) -> str:
    """Returns compact ASCII YAML, for pasting into a file."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=1000)


def as_list(objects: Sequence[Resource]) -> str:
    """Returns the objects as a Kubernetes `List` in JSON."""
    items = [resource.body for resource in objects]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2) + "\n"
