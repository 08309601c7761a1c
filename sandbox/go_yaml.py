"""Reads the YAML that Go programs write."""

from typing import Any

import yaml


class _Loader(yaml.CSafeLoader):
    """Go leaves a lone `=` or `<<` unquoted, and PyYAML takes each for a type of its own."""


for _tag in ("value", "merge"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def documents(text: str) -> list[dict[str, Any]]:
    return [document for document in yaml.load_all(text, _Loader) if document]
