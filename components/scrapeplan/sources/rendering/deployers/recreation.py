"""Whether a deployer's own settings get an object past a changed immutable field."""

from scrapeplan.sources.rendering.records import Rendered, mapping


def is_recreated(rendered: Rendered) -> bool:
    """Returns whether the object's deployer deletes and creates it when an update is refused.

    A HelmRelease's `upgrade.force` and an Application's `Replace=true` do not: both send an update.
    """
    if not rendered.parents:
        return False
    deployer = rendered.parents[0]
    if deployer.group == "kustomize.toolkit.fluxcd.io":
        return mapping(deployer.body, "spec").get("force") is True
    # Argo CD applies RBAC with `kubectl auth reconcile`, which recreates a binding for a new role.
    return deployer.group == "argoproj.io" and rendered.group == "rbac.authorization.k8s.io"
