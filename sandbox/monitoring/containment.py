"""Makes the operator's configuration loadable here, and unable to send a packet off loopback."""

import re
from collections.abc import Iterator

from sandbox.api import Object
from sandbox.errors import SandboxError

# Everything else is dropped: alerting, remote storage and tracing send traffic, rules lie in files
# that only the pod has, and none of them bears on targets.
SECTIONS = ("global", "scrape_configs")

# These name files that only the pod has, or a token server. The proxy asks for no credentials.
POD_SETTINGS = (
    *("authorization", "basic_auth", "bearer_token", "bearer_token_file", "oauth2"),
    *("http_headers", "tls_config", "query_log_file", "scrape_failure_log_file"),
)
PROXY_SETTINGS = ("no_proxy", "proxy_from_environment", "proxy_connect_header")

LOCAL_DISCOVERY = ("kubernetes_sd_configs", "file_sd_configs", "http_sd_configs")
# Discovery goes past the job's proxy. A literal address leaves nothing to a name server.
LOOPBACK_URL = re.compile(r"http://127\.0\.0\.1:[0-9]{1,5}(/[-\w./]*)?", re.ASCII)
HTTP_SETTINGS = ("url", "refresh_interval", "follow_redirects")
KUBERNETES_SETTINGS = ("role", "namespaces", "selectors", "attach_metadata", "kubeconfig_file")


def contain(config: Object, proxy_url: str, kubeconfig: str, namespace: str) -> Object:
    """Rewrite what can go without changing any target, and refuse whatever hazard is left."""
    contained = {
        "global": _without(config.get("global", {}), *POD_SETTINGS),
        "scrape_configs": [
            _job(job, proxy_url, kubeconfig, namespace)
            for job in config.get("scrape_configs") or []
        ],
    }
    if found := list(hazards(contained, proxy_url, kubeconfig)):
        heading = "this Prometheus configuration could send traffic outside the sandbox:"
        raise SandboxError("\n  ".join([heading, *found]))
    return contained


def hazards(config: Object, proxy_url: str, kubeconfig: str) -> Iterator[str]:
    yield from (f"it has the section {name}" for name in config if name not in SECTIONS)
    for job in config["scrape_configs"]:
        title = f"job {job.get('job_name')}"
        if job.get("proxy_url") != proxy_url:
            yield f"{title} does not use the sandbox's proxy"
        for name in job:
            discovers_elsewhere = name.endswith("_sd_configs") and name not in LOCAL_DISCOVERY
            if discovers_elsewhere or name in ("oauth2", *PROXY_SETTINGS):
                yield f"{title} has {name}"
        for discovery in job.get("kubernetes_sd_configs") or []:
            if discovery.get("kubeconfig_file") != kubeconfig:
                yield f"{title} does not use the sandbox's kubeconfig"
            for name in _without(discovery, *KUBERNETES_SETTINGS):
                yield f"{title} has {name} in kubernetes_sd_configs"
        for discovery in job.get("http_sd_configs") or []:
            if not LOOPBACK_URL.fullmatch(str(discovery.get("url"))):
                yield f"{title} has an http_sd_configs URL that is not on 127.0.0.1"
            if discovery.get("follow_redirects") is not False:
                yield f"{title} follows redirects in http_sd_configs"
            for name in _without(discovery, *HTTP_SETTINGS):
                yield f"{title} has {name} in http_sd_configs"


def _job(job: Object, proxy_url: str, kubeconfig: str, namespace: str) -> Object:
    local = _without(job, *POD_SETTINGS, *PROXY_SETTINGS) | {"proxy_url": proxy_url}
    if discoveries := job.get("kubernetes_sd_configs"):
        local["kubernetes_sd_configs"] = [
            _discovery(discovery, kubeconfig, namespace) for discovery in discoveries
        ]
    if discoveries := job.get("http_sd_configs"):
        local["http_sd_configs"] = [each | {"follow_redirects": False} for each in discoveries]
    return local


def _discovery(discovery: Object, kubeconfig: str, namespace: str) -> Object:
    # Prometheus allows no HTTP client settings beside a kubeconfig.
    client_settings = (*POD_SETTINGS, "follow_redirects", "enable_http2")
    local = {"kubeconfig_file": kubeconfig} | _without(discovery, *client_settings)
    scope = discovery.get("namespaces") or {}
    # Outside a pod, Prometheus cannot tell which namespace is its own.
    if scope.get("own_namespace"):
        local["namespaces"] = {"names": [*(scope.get("names") or []), namespace]}
    return local


def _without(settings: Object, *names: str) -> Object:
    return {name: value for name, value in settings.items() if name not in names}
