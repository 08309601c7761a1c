"""The identity that a service mesh gives a pod, read from its proxy's environment."""

import re

from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.targets.prometheus import meta_labels

_LINKERD_NAMESPACE = "linkerd.io/control-plane-ns"
_AMBIENT = "ambient.istio.io/redirection"


def of_pod(pod: Resource, trust_domain: str) -> str | None:
    """Returns the pod's Linkerd or SPIFFE identity, or None if it is in no mesh.

    `trust_domain` is used only if the proxy does not give its own.
    """
    namespace, account = pod.ref.namespace, str(pod.spec.get("serviceAccountName") or "default")
    containers = {
        container.fields.get("name"): container.fields for container in meta_labels.containers(pod)
    }
    if proxy := containers.get("linkerd-proxy"):
        # Linkerd fills these two from the pod's own fields.
        settings = {"_pod_sa": account, "_pod_ns": namespace} | _environment(proxy)
        return _linkerd_identity(pod, settings, trust_domain)
    if proxy := containers.get("istio-proxy"):
        return spiffe(_environment(proxy).get("TRUST_DOMAIN") or trust_domain, namespace, account)
    is_ambient = pod.annotations.get(_AMBIENT) == "enabled"
    return spiffe(trust_domain, namespace, account) if is_ambient else None


def spiffe(trust_domain: str, namespace: str, account: str) -> str:
    return f"spiffe://{trust_domain}/ns/{namespace}/sa/{account}"


def _linkerd_identity(pod: Resource, settings: dict[str, str], trust_domain: str) -> str | None:
    """Returns the pod's Linkerd identity, if it has one. `settings` is the proxy's environment."""
    if "LINKERD2_PROXY_IDENTITY_DISABLED" in settings:
        return None
    template = settings.get("LINKERD2_PROXY_IDENTITY_LOCAL_NAME", "")
    name = re.sub(r"\$\((\w+)\)", lambda match: settings.get(match[1], match[0]), template)
    if name and "$(" not in name:
        return name
    if not (control_plane := pod.labels.get(_LINKERD_NAMESPACE)):
        return None
    subject = f"{settings['_pod_sa']}.{settings['_pod_ns']}"
    return f"{subject}.serviceaccount.identity.{control_plane}.{trust_domain}"


def _environment(container: Json) -> dict[str, str]:
    """Returns the container's literal environment variables.

    The inventory does not validate `env`, so that a fault there stops no other command.
    """
    variables = container.get("env")
    if not isinstance(variables, list):
        return {}
    return {
        str(variable.get("name")): str(variable["value"])
        for variable in variables
        if isinstance(variable, dict) and variable.get("value")
    }
