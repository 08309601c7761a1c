import pytest

from sandbox import SandboxError
from sandbox.monitoring import containment

PROXY = "http://127.0.0.1:1"
KUBECONFIG = "/sandbox/kubeconfig"


def contain(config):
    return containment.contain(config, PROXY, KUBECONFIG, "monitoring")


REWRITES = {
    "the job's own proxy is replaced": (
        {"proxy_url": "http://other.invalid", "no_proxy": "*", "proxy_from_environment": True},
        {},
    ),
    "credentials and their files go": (
        {"bearer_token_file": "/token", "tls_config": {"ca_file": "/ca"}, "scheme": "https"},
        {"scheme": "https"},
    ),
    "no token is fetched": ({"oauth2": {"token_url": "http://login.invalid"}}, {}),
    "discovery gets the kubeconfig": (
        {"kubernetes_sd_configs": [{"role": "pod"}]},
        {"kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": KUBECONFIG}]},
    ),
    "http_sd on loopback stays, and follows no redirect": (
        {"http_sd_configs": [{"url": "http://127.0.0.1:2/targets", "follow_redirects": True}]},
        {"http_sd_configs": [{"url": "http://127.0.0.1:2/targets", "follow_redirects": False}]},
    ),
    "its own namespace is named": (
        {"kubernetes_sd_configs": [{"namespaces": {"own_namespace": True, "names": ["a"]}}]},
        {
            "kubernetes_sd_configs": [
                {"namespaces": {"names": ["a", "monitoring"]}, "kubeconfig_file": KUBECONFIG}
            ]
        },
    ),
}


@pytest.mark.parametrize(("job", "expected"), REWRITES.values(), ids=REWRITES)
def test_jobs_are_rewritten(job, expected):
    assert contain({"scrape_configs": [job]})["scrape_configs"] == [expected | {"proxy_url": PROXY}]


def test_sections_that_send_traffic_are_dropped():
    config = {
        "global": {"scrape_interval": "5s"},
        "alerting": {},
        "remote_write": [],
        "tracing": {},
    }
    assert contain(config) == {"global": {"scrape_interval": "5s"}, "scrape_configs": []}


REFUSALS = {
    "another kind of discovery": ({"dns_sd_configs": [{}]}, "has dns_sd_configs"),
    **{
        f"http_sd from {what}": (
            {"http_sd_configs": [{"url": url}]},
            "has an http_sd_configs URL that is not on 127.0.0.1",
        )
        for what, url in {
            "another host": "http://other.invalid:2/",
            "a host that only begins like loopback": "http://127.0.0.1.invalid:2/",
            "a host behind a user name": "http://127.0.0.1:2@other.invalid/",
            "nowhere": None,
        }.items()
    },
    "http_sd through a proxy": (
        {"http_sd_configs": [{"url": "http://127.0.0.1:2", "proxy_url": "http://other.invalid"}]},
        "has proxy_url in http_sd_configs",
    ),
    "another API server": (
        {"kubernetes_sd_configs": [{"api_server": "https://other.invalid"}]},
        "has api_server in kubernetes_sd_configs",
    ),
    "another kubeconfig": (
        {"kubernetes_sd_configs": [{"kubeconfig_file": "/other"}]},
        "does not use the sandbox's kubeconfig",
    ),
}


@pytest.mark.parametrize(("job", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_what_would_change_the_targets_is_refused(job, reason):
    with pytest.raises(SandboxError) as refusal:
        contain({"scrape_configs": [{"job_name": "a", **job}]})
    assert str(refusal.value).splitlines()[1:] == [f"  job a {reason}"]


def test_the_guard_does_not_rely_on_the_rewriting():
    job = {"job_name": "a", "oauth2": {}, "no_proxy": "*"}
    job["http_sd_configs"] = [{"url": "http://127.0.0.1:2"}]
    config = {"remote_write": [], "scrape_configs": [job]}
    assert list(containment.hazards(config, PROXY, KUBECONFIG)) == [
        "it has the section remote_write",
        "job a does not use the sandbox's proxy",
        "job a has oauth2",
        "job a has no_proxy",
        "job a follows redirects in http_sd_configs",
    ]
