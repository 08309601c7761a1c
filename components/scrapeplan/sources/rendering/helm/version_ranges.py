"""Semantic versions and ranges of them, as Helm, Flux and Argo CD read them."""

import re
from collections.abc import Iterable

from scrapeplan.sources.rendering import programs
from scrapeplan.sources.rendering.records import BrokenError, json_bytes
from scrapeplan.sources.rendering.session import Session

EXACT = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]*)?")

_NUMBER = r"(0|[1-9]\d{0,17})"
_IDENTIFIER = rf"({_NUMBER}|\d*[A-Za-z-][0-9A-Za-z-]*)"
_PARSEABLE = re.compile(
    rf"v?{_NUMBER}(\.{_NUMBER}){{0,2}}(-{_IDENTIFIER}(\.{_IDENTIFIER})*)?"
    r"(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?"
)
_CHOOSE_NEWEST = b"""\
{{- $newest := "" }}
{{- range .Values.versions }}
  {{- if semverCompare $.Values.range . }}
    {{- if or (not $newest) (gt ((semver .).Compare (semver (default . $newest))) 0) }}
      {{- $newest = . }}
    {{- end }}
  {{- end }}
{{- end }}
newest: <{{ $newest }}>
"""


def is_exact(version: str) -> bool:
    return bool(EXACT.fullmatch(version))


def newest_in_range(session: Session, version_range: str, versions: Iterable[str]) -> str | None:
    """Returns the newest of the versions that a range such as `1.x` allows, if any.

    Helm evaluates the range, since Flux and Argo CD use the same library for it.
    """
    values = {"range": version_range, "versions": list(filter(_PARSEABLE.fullmatch, versions))}
    chart = {
        "Chart.yaml": b"{apiVersion: v2, name: versions, version: 1.0.0}",
        "values.yaml": json_bytes(values),
        "templates/newest.yaml": _CHOOSE_NEWEST,
    }

    def ask_helm() -> str | None:
        with session.staged(chart) as folder:
            command = [*programs.helm(session), "template", str(folder)]
            try:
                output = programs.run(session, command, programs.helm_environment(folder))
            except BrokenError as error:
                raise BrokenError(f'"{version_range}" is not a range of versions') from error
        return output.partition("<")[2].partition(">")[0] or None

    return session.once(f"newest {values}", ask_helm)
