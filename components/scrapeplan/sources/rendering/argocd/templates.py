"""An ApplicationSet's two kinds of template. Helm runs those in Go's language, with Sprig."""

import re
from typing import Any

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering import helm
from scrapeplan.sources.rendering.charts import Chart
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RenderError,
    dumped,
    leaves,
    with_texts,
)
from scrapeplan.sources.rendering.session import Session

_ACTION = re.compile(r"(?s)\{\{(.*?)\}\}")
_CHART = b"apiVersion: v2\nname: templates\nversion: 0.0.0\n"
_NORMALIZE = (
    '{{ define "normalize" }}'
    '{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}'
)
_OUTPUT = """\
apiVersion: v1
kind: Filled
metadata: {name: filled}
sets:
{{- range $set := .Files.Get "sets.json" | fromJsonArray }}
- {{ range $i := until COUNT }}
  - {{ include (print "text" $i) $set | toJson }}
  {{- end }}
{{- end }}
"""


def filled(session: Session, template: Any, sets: list[Json], is_go: bool) -> list[Any]:
    """Returns the template once for each set of parameters, with its texts filled in."""
    if not is_go:
        return [_replaced(template, flat(each)) for each in sets]
    texts: dict[str, None] = {}
    with_texts(template, lambda text: texts.setdefault(text) if "{{" in text else None)
    names = {action.strip() for text in texts for action in _ACTION.findall(text)}
    tables = [{f".{key}": value for key, value in flat(each).items()} for each in sets]
    # Most templates only name parameters, and then need no Helm.
    if all(names <= table.keys() for table in tables):
        return [_replaced(template, table) for table in tables]
    results = _with_helm(session, list(texts), sets)
    return [_looked_up(template, dict(zip(texts, each, strict=True))) for each in results]


def flat(parameters: Json) -> dict[str, str]:
    return {".".join(map(str, path)): as_text(value) for path, value in leaves(parameters)}


def normalized(name: str) -> str:
    """Returns what SanitizeName gives."""
    return re.sub("[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def _replaced(template: Any, table: dict[str, str]) -> Any:
    def fill(found: re.Match[str]) -> str:
        return table.get(found[1].strip(), found[0])

    return with_texts(template, lambda text: _ACTION.sub(fill, text))


def _looked_up(template: Any, results: dict[str, str]) -> Any:
    return with_texts(template, lambda text: results.get(text, text))


def _with_helm(session: Session, texts: list[str], sets: list[Json]) -> list[list[str]]:
    def for_helm(action: re.Match[str]) -> str:
        return re.sub(r'(?<![.\w"$])normalize\b', 'include "normalize"', action[0])

    helpers = "".join(
        f'{{{{ define "text{i}" }}}}{_ACTION.sub(for_helm, text)}{{{{ end }}}}'
        for i, text in enumerate(texts)
    )
    files = {
        "Chart.yaml": _CHART,
        "sets.json": dumped(sets),
        "templates/_texts.tpl": (_NORMALIZE + helpers).encode(errors="replace"),
        "templates/filled.yaml": _OUTPUT.replace("COUNT", str(len(texts))).encode(),
    }
    try:
        (output,) = helm.render(session, Chart(files), helm.Release("templates", "default"))
    except BrokenError as error:
        # Argo CD has a few functions that Helm lacks, so this is no proof of a fault.
        raise RenderError(f"its Go template cannot be run: {error}") from error
    return [[text.replace("<no value>", "") for text in each] for each in output.body["sets"]]
