"""Where a fault is said to be. The replay shows that the operator rejects the same monitors."""

from dataclasses import replace

from scrapeplan.inventory.resources import dotted
from scrapeplan.targets.operator.rejections import rejection
from tests.builders import inventory, manifest, prometheus, rows, service_monitor
from tests.conformance.objects import rule
from tests.targets.running import cluster

TOKEN = {"authorization": {"credentials": {"name": "auth", "key": "token"}}}


def secret(name, *keys):
    return manifest("v1", "Secret", name, stringData=dict.fromkeys(keys, "made-up"))


def judged(endpoint, *others, read=inventory):
    given = read(service_monitor(endpoints=[{}, endpoint]), *others)
    (monitor,) = given.of_kind("ServiceMonitor")
    return rejection(monitor, next(iter(given.of_kind("Prometheus")), None), given)


@rows(
    "endpoint, server, field, reason",
    no_duration=({"interval": "1.5s"}, {}, "interval", 'interval "1.5s" is not a duration'),
    timeout=(
        {"scrapeTimeout": "1m"},
        {},
        "scrapeTimeout",
        "scrapeTimeout 1m is longer than Prometheus's interval of 30s",
    ),
    unknown_action=(
        {"relabelings": [rule("keep"), rule("kep")]},
        {},
        "relabelings[1].action",
        '"kep" is not a relabel action',
    ),
    action_too_new=(
        {"metricRelabelings": [rule("keepequal", targetLabel="a")]},
        {"version": "v2.40.7"},
        "metricRelabelings[0].action",
        "the action keepequal needs Prometheus 2.41 or later",
    ),
    name_too_new=(
        {"relabelings": [rule("replace", targetLabel="a.b")]},
        {"version": "2.55.1"},
        "relabelings[0].targetLabel",
        '"a.b" is not a label name',
    ),
    proxy_of_the_token_server=(
        {
            "oauth2": {
                "tokenUrl": "https://token.invalid",
                "clientId": {"secret": {"name": "auth", "key": "id"}},
                "clientSecret": {"name": "auth", "key": "token"},
                "noProxy": "a",
            }
        },
        {},
        "oauth2.noProxy",
        "noProxy is set without a proxy",
    ),
)
def test_a_fault_names_its_field(endpoint, server, field, reason):
    found = judged(endpoint, prometheus(**server))

    assert (dotted(found.path), found.reason) == (f"spec.endpoints[1].{field}", reason)
    assert not found.missing_reference


@rows(
    "endpoint",
    timeout={"scrapeTimeout": "1m"},
    file={"bearerTokenFile": "/token"},
    dotted_name={"relabelings": [rule("replace", targetLabel="a.b")]},
)
def test_what_depends_on_the_server_passes_without_one(endpoint):
    assert judged(endpoint) is None


def after_a_change(*objects):
    return replace(inventory(*objects), base=inventory(secret("auth", "token")))


@rows(
    "others, reason",
    key=([secret("auth", "user")], 'the Secret shop/auth has no key "token"'),
    deleted=([], "the Secret shop/auth was deleted"),
)
def test_a_missing_reference_is_flagged(others, reason):
    found = judged(TOKEN, *others, read=after_a_change)

    assert (found.reason, found.missing_reference) == (reason, ("Secret", "shop", "auth"))


@rows(
    "others, read",
    present=([secret("auth", "token")], inventory),
    no_secrets_in_the_files=([], inventory),
    filled_by_a_controller=([secret("auth")], inventory),
    made_by_a_controller=(
        [manifest("bitnami.com/v1alpha1", "SealedSecret", "auth")],
        after_a_change,
    ),
    only_other_secrets=([secret("other", "token")], inventory),
    perhaps_in_the_cluster=([secret("other", "a")], cluster),
)
def test_no_alarm_over_a_secret_that_may_be_there(others, read):
    assert judged(TOKEN, *others, read=read) is None


def test_a_missing_reference_does_not_hide_another_fault():
    assert not judged(TOKEN | {"interval": "soon"}, secret("auth", "user")).missing_reference


@rows(
    "url, is_rejected",
    plain=("http://proxy:3128", False),
    every_part=("socks5://a%40b:c@[2001:db8::1]:1080/a%20b?c=%#d", False),
    variable=("http://proxy-${env}:80", True),
    space=("http://my proxy", True),
    port=("http://proxy:http", True),
    escape=("http://proxy/%zz", True),
    no_scheme=("proxy:3128", True),
)
def test_a_proxy_url(url, is_rejected):
    found = judged({"proxyUrl": url})
    assert (found and found.reason) == ("proxyUrl is not a valid URL" if is_rejected else None)
