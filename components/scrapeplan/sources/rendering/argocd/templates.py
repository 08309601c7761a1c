"""An ApplicationSet's two kinds of template. Helm runs those in Go's language, with Sprig."""

import re
from dataclasses import dataclass
from typing import Any

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering.helm import helm_template
from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RenderError,
    json_bytes,
    leaves,
    mapping,
    with_texts,
)
from scrapeplan.sources.rendering.session import Session

# What Go prints for a parameter that does not exist.
NO_VALUE = "<no value>"

_ACTION = re.compile(r"(?s)\{\{(.*?)\}\}")
_GO_STRING = re.compile(r'"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/', re.DOTALL)
_GO_FIELD = re.compile(r"(?<![\w.)$])((?:\.[A-Za-z_]\w*)+)")
_GO_BRANCH = re.compile(r"(?<![\w.])(if|with|range|and|or|define)\b")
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


@dataclass(frozen=True, slots=True)
class Engine:
    """Fills the templates of one ApplicationSet."""

    session: Session
    is_go: bool
    # The option missingkey=error.
    is_strict: bool = False

    def fill(self, template: Any, parameter_sets: list[Json]) -> list[Any]:
        """Returns the template once for each set of parameters, with its texts filled in."""
        if not self.is_go:
            return [_replace(template, flatten(parameters)) for parameters in parameter_sets]
        texts: dict[str, None] = {}
        with_texts(template, lambda text: texts.setdefault(text) if "{{" in text else None)
        if self.is_strict:
            _require_keys(list(texts), parameter_sets)
        actions = {action.strip() for text in texts for action in _ACTION.findall(text)}
        tables = [_go_fields(parameters) for parameters in parameter_sets]
        # Most templates only name parameters, and then need no Helm.
        if all(actions <= table.keys() for table in tables):
            return [_replace(template, table) for table in tables]
        results = _run_in_helm(self.session, list(texts), parameter_sets)
        return [_look_up(template, dict(zip(texts, row, strict=True))) for row in results]

    def fill_partly(self, template: Any, parameter_sets: list[Json]) -> list[Any]:
        """As `fill`, for sets that lack parameters. What those would give becomes UNKNOWN."""
        try:
            results = Engine(self.session, self.is_go).fill(template, parameter_sets)
        except RenderError:
            results = [_replace(template, _go_fields(parameters)) for parameters in parameter_sets]

        def mark_gaps(text: str) -> str:
            return _ACTION.sub(UNKNOWN, text).replace(NO_VALUE, UNKNOWN)

        return [with_texts(result, mark_gaps) for result in results]


def flatten(parameters: Json) -> dict[str, str]:
    """Returns nested parameters under names such as `path.basename`."""
    return {".".join(map(str, path)): as_text(value) for path, value in leaves(parameters) if path}


def normalize(name: str) -> str:
    """Returns a name that is valid in DNS, as Argo CD's SanitizeName does."""
    return re.sub("[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def merge_patch(target: Json, patch: Json, removes: bool = True) -> Json:
    """Applies a JSON merge patch. A null removes its field, or is ignored if `removes` is off."""
    result = dict(target)
    for field, value in patch.items():
        if isinstance(value, dict):
            result[field] = merge_patch(mapping(target, field), value, removes)
        elif value is not None:
            result[field] = value
        elif removes:
            result.pop(field, None)
    return result


def _go_fields(parameters: Json) -> dict[str, str]:
    """Returns flat parameters under the names that a Go template uses, such as `.path.path`."""
    return {f".{name}": value for name, value in flatten(parameters).items()}


def _require_keys(texts: list[str], parameter_sets: list[Json]) -> None:
    """Raises for a missing parameter in a text with no branch, which Go is sure to evaluate."""
    for text in texts:
        code = " ".join(_GO_STRING.sub("", action) for action in _ACTION.findall(text))
        if _GO_BRANCH.search(code):
            continue
        for field in _GO_FIELD.findall(code):
            *above, name = field[1:].split(".")
            if any(name not in mapping(parameters, *above) for parameters in parameter_sets):
                raise BrokenError(f"its template uses {field}, which a generator does not give")


def _replace(template: Any, table: dict[str, str]) -> Any:
    """Replaces each `{{ name }}` that the table has, in all texts of a template."""

    def value(action: re.Match[str]) -> str:
        return table.get(action[1].strip(), action[0])

    return with_texts(template, lambda text: _ACTION.sub(value, text))


def _look_up(template: Any, results: dict[str, str]) -> Any:
    """Replaces each whole text of a template by its filled version in `results`."""
    return with_texts(template, lambda text: results.get(text, text))


def _run_in_helm(session: Session, texts: list[str], parameter_sets: list[Json]) -> list[list[str]]:
    """Evaluates Go templates through Helm. Returns a row of filled texts for each set."""

    def for_helm(action: re.Match[str]) -> str:
        return re.sub(r'(?<![.\w"$])normalize\b', 'include "normalize"', action[0])

    helpers = "".join(
        f'{{{{ define "text{i}" }}}}{_ACTION.sub(for_helm, text)}{{{{ end }}}}'
        for i, text in enumerate(texts)
    )
    files = {
        "Chart.yaml": _CHART,
        "sets.json": json_bytes(parameter_sets),
        "templates/_texts.tpl": (_NORMALIZE + helpers).encode(errors="replace"),
        "templates/filled.yaml": _OUTPUT.replace("COUNT", str(len(texts))).encode(),
    }
    try:
        # Even a dry run needs the Applications, to learn which files they read.
        release = helm_template.Release("templates", "default")
        (output,) = helm_template.render(session.with_dry_run(None), Chart(files), release)
    except BrokenError as error:
        # Argo CD has a few functions that Helm lacks, so this is no proof of a fault.
        raise RenderError(f"its Go template cannot be run: {error}") from error
    results: list[list[str]] = output.body["sets"]
    return results
