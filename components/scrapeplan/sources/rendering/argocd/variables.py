"""Argo CD's build environment, which it expands in Helm parameters, labels and some paths."""

import re
from collections.abc import Mapping

from scrapeplan.inventory.kubernetes.names import UNKNOWN

# The syntax of Go's os.Expand: ${NAME}, an unclosed ${, one special character, or a word.
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|\{|([*#$@!?\d-]|\w+))", re.ASCII)


def build_environment(
    name: str, project: str, namespace: str, repo_url: str, path: str, target_revision: str
) -> dict[str, str]:
    """Returns the variables for one source of an Application.

    The commit that will be deployed does not exist yet, so its hash is an unknown value.
    """
    return {
        "ARGOCD_APP_NAME": name,
        "ARGOCD_APP_PROJECT_NAME": project,
        "ARGOCD_APP_NAMESPACE": namespace,
        "ARGOCD_APP_SOURCE_REPO_URL": repo_url,
        "ARGOCD_APP_SOURCE_PATH": path,
        "ARGOCD_APP_SOURCE_TARGET_REVISION": target_revision,
        **{f"ARGOCD_APP_REVISION{suffix}": UNKNOWN for suffix in ("", "_SHORT", "_SHORT_8")},
    }


def expand(text: str, environment: Mapping[str, str]) -> str:
    """Replaces each variable. `$$` gives a dollar, and any other, such as `$1`, gives nothing."""

    def value(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2] or ""
        return "$" if name == "$" else environment.get(name, "")

    return _VARIABLE.sub(value, text)
