"""The YAML that Helm and Kustomize print."""

import re

from scrapeplan.parsing import documents
from scrapeplan.parsing.documents import Document

_SEPARATOR = re.compile(r"(?m)^(?=---)")
_CRD = re.compile(r"(?m)^kind: CustomResourceDefinition$")
_SCHEMA = re.compile(r"(?m)^( +)openAPIV3Schema:\n(?:\1 .*\n| *\n)*")


def parse(output: str) -> list[Document]:
    """Returns the documents, with an empty schema in each CRD.

    Nothing reads those schemas, and they can be most of the output and of the time to parse it.
    """
    shortened = (
        _SCHEMA.sub(r"\1openAPIV3Schema: {}\n", text) if _CRD.search(text) else text
        for text in _SEPARATOR.split(output)
    )
    return documents.parse("".join(shortened), last_key_wins=True)
