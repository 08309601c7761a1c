"""A pod whose flags, rights or Certificate contradict its monitor, in `check` and in `diff`."""

from scrapeplan.checks.scrape.rbac import TOKEN_FILE
from tests.builders import manifest, prometheus, rows
from tests.checks.scrape.test_listeners import METRICS, app
from tests.checks.worlds import ACCOUNT, DISCOVERY, binding, ids, pod, pod_monitor, role
from tests.features.diff.comparing import compare

BIND, SECURE = "--metrics-bind-address=:9102", "--metrics-secure=true"
HTTP = {"name": "http", "containerPort": 8080}
UNVERIFIED = {"scheme": "https", "tlsConfig": {"insecureSkipVerify": True}}
WITH_TOKEN = UNVERIFIED | {"authorization": {"credentials": {"name": "token", "key": "token"}}}


def monitor(**endpoint):
    return pod_monitor(podMetricsEndpoints=[{"port": "metrics"} | endpoint])


def proxy(*args):
    flags = ["--secure-listen-address=0.0.0.0:9102", "--upstream=http://127.0.0.1:8080/", *args]
    return {"name": "proxy", "args": flags, "ports": [METRICS]}


def behind_proxy(address, *args):
    return app(proxy(*args), ports=[], args=[f"--metrics-bind-address={address}"])


def variable(value):
    return [{"name": "ADDRESS", "value": value}]


@rows(
    "workload, endpoint, expected",
    agrees=(app(args=[BIND]), {}, None),
    off=(app(args=["--metrics-bind-address=0"]), {}, "not-served"),
    two_words=(app(args=["--metrics-bind-address", "0"]), {}, "not-served"),
    one_dash=(app(command=["/manager", "-metrics-addr=:8080"]), {}, "not-served"),
    exporter=(app(args=["--web.listen-address=:9100"]), {}, "not-served"),
    from_a_variable=(app(args=["--metrics-addr=$(ADDRESS)"], env=variable("0")), {}, "not-served"),
    variable_agrees=(app(args=["--metrics-addr=$(ADDRESS)"], env=variable(":9102")), {}, None),
    variable_from_elsewhere=(app(args=["--metrics-addr=$(ADDRESS)"]), {}, None),
    second_address=(app(args=["--web.listen-address=:9102", "--web.listen-address=:1"]), {}, None),
    second_server=(app(args=["--metrics-addr=0", "--stats-port=9102"]), {}, None),
    another_path=(app(args=["--metrics-addr=0"]), {"path": "/stats"}, None),
    applications_own_port=(app(ports=[METRICS, HTTP], args=[BIND]), {"port": "http"}, None),
    sidecars_port=(
        app({"name": "exporter", "ports": [METRICS]}, ports=[], args=["--metrics-addr=0"]),
        {},
        None,
    ),
    webhooks_secure_port=(app(args=["--secure-port=10250"]), {}, None),
    schedulers_secure_port=(app(command=["kube-scheduler", "--secure-port=0"]), {}, "not-served"),
    tls=(app(args=[BIND, SECURE]), {}, "scheme"),
    bare_switch=(app(args=[BIND, "--metrics-secure", "--leader-elect"]), {}, "scheme"),
    switch_takes_no_second_word=(app(args=[BIND, "--metrics-secure", "false"]), {}, "scheme"),
    plain=(app(args=[BIND, "--metrics-secure=false"]), UNVERIFIED, "scheme"),
    default_is_no_evidence=(app(args=[BIND]), UNVERIFIED, None),
    tls_may_want_no_token=(app(args=[BIND, SECURE]), UNVERIFIED, None),
    proxy=(behind_proxy("127.0.0.1:8080"), WITH_TOKEN, None),
    proxy_without_tls=(behind_proxy("127.0.0.1:8080"), {}, "scheme"),
    proxy_without_token=(behind_proxy("127.0.0.1:8080"), UNVERIFIED, "token"),
    proxy_lets_it_pass=(behind_proxy(":8080", "--ignore-paths=/a,/metrics"), UNVERIFIED, None),
    upstream_moved=(behind_proxy("127.0.0.1:8081"), WITH_TOKEN, "not-served"),
    upstream_off=(behind_proxy("0"), WITH_TOKEN, "not-served"),
)
def test_flags(workload, endpoint, expected):
    assert ids(workload, monitor(**endpoint)) == ([f"scrape/{expected}"] if expected else [])


OWN = [{"kind": "ServiceAccount", "name": "default", "namespace": "shop"}]
REVIEWS = [
    {"apiGroups": [f"{group}.k8s.io"], "resources": [resource], "verbs": ["create"]}
    for group, resource in (
        ("authentication", "tokenreviews"),
        ("authorization", "subjectaccessreviews"),
    )
]
REVIEWER = [role("review", None, REVIEWS), binding("review", None, OWN)]
DELEGATOR = [binding("system:auth-delegator", None, OWN)]
READER = [
    role("metrics", None, [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]),
    binding("metrics", None, [ACCOUNT]),
]
SERVER = [
    prometheus(
        serviceAccountName="prom",
        scrapeClasses=[{"name": "token", "authorization": {"credentialsFile": TOKEN_FILE}}],
    ),
    role("read", None, [DISCOVERY]),
    binding("read", None),
]
OWN_TOKEN = pod_monitor(scrapeClass="token", podMetricsEndpoints=[{"port": "metrics"} | UNVERIFIED])
PROTECTED = [app(args=[BIND, SECURE]), OWN_TOKEN, *SERVER]


@rows(
    "rights, expected",
    all_of_them=([*REVIEWER, *READER], []),
    delegated=([*DELEGATOR, role("system:auth-delegator", None, REVIEWS), *READER], []),
    no_reviews=(READER, ["scrape/token"]),
    reviews_in_one_namespace=(
        [REVIEWER[0], binding("review", "shop", OWN, "ClusterRole"), *READER],
        ["scrape/token"],
    ),
    no_reader=([*REVIEWER, READER[0]], ["scrape/token"]),
)
def test_absent_rights_count_in_a_cluster_and_not_in_files(rights, expected):
    running = pod(containers=PROTECTED[0]["spec"]["template"]["spec"]["containers"])
    assert ids(running, *PROTECTED[1:], *rights, live=True, current=True) == expected
    assert ids(*PROTECTED, *rights) == []


def test_a_client_certificate_needs_no_token_review():
    running = pod(containers=PROTECTED[0]["spec"]["template"]["spec"]["containers"])
    files = {"insecureSkipVerify": True, "certFile": "/tls.crt", "keyFile": "/tls.key"}
    server = prometheus(
        serviceAccountName="prom", scrapeClasses=[{"name": "a", "tlsConfig": files}]
    )
    own = pod_monitor(scrapeClass="a", podMetricsEndpoints=[{"port": "metrics", "scheme": "https"}])
    assert ids(running, own, server, *SERVER[1:], live=True, current=True) == []


def certified(*names, flag="--metrics-cert-path=/certs", **tls):
    mounts = [{"name": "certs", "mountPath": "/certs"}]
    workload = app(args=[BIND, SECURE, flag], volumeMounts=mounts)
    volumes = [{"name": "certs", "secret": {"secretName": "tls"}}]
    workload["spec"]["template"]["spec"]["volumes"] = volumes
    spec = {"secretName": "tls", "commonName": "web.shop.svc", "dnsNames": list(names)}
    trust = {"serverName": "web.shop.svc", "ca": {"secret": {"name": "tls", "key": "ca.crt"}}}
    certificate = manifest("cert-manager.io/v1", "Certificate", "web", spec=spec)
    return [workload, certificate, monitor(scheme="https", tlsConfig=trust | tls)]


OTHER_CA = {"secret": {"name": "other", "key": "ca.crt"}}


@rows(
    "objects, is_found",
    named=(certified("web", "WEB.shop.svc"), False),
    wildcard=(certified("*.shop.svc"), False),
    wildcard_covers_one_label=(certified("*.svc"), True),
    only_the_common_name=(certified("web"), True),
    no_server_name=(certified("web.shop.svc", serverName=""), True),
    not_verified=(certified("web", insecureSkipVerify=True), False),
    substituted_later=(certified("web.${NAMESPACE}.svc"), False),
    no_flag_and_its_ca=(certified("web", flag="-v"), True),
    no_flag_and_another_ca=(certified("web", flag="-v", ca=OTHER_CA), False),
    flag_names_another_folder=(certified("web", flag="--metrics-cert-path=/certs2"), False),
)
def test_server_names(objects, is_found):
    assert ids(*objects) == ["scrape/server-name"] * is_found


def on_port(number, *args):
    ports = [METRICS | {"containerPort": number}]
    return app(ports=ports, args=[f"--metrics-bind-address=:{number}", *args])


PLAIN = [app(args=[BIND, "--metrics-secure=false"]), monitor()]
OVER_TLS = [app(args=[BIND, SECURE]), monitor(**UNVERIFIED)]
TOKEN = manifest("v1", "Secret", "token")
GREEN, DOUBTED = (False, []), (True, [])


@rows(
    "before, after, expected",
    flag_and_port=([on_port(9102), monitor()], [on_port(8080), monitor()], GREEN),
    host_spelled_out=(
        [app(args=[BIND]), monitor()],
        [app(args=["--metrics-bind-address", "0.0.0.0:9102"]), monitor()],
        GREEN,
    ),
    both_to_tls=(PLAIN, OVER_TLS, GREEN),
    both_to_tls_on_another_port=(
        PLAIN,
        [on_port(8443, SECURE), monitor(**WITH_TOKEN), TOKEN],
        GREEN,
    ),
    both_to_verified_tls=(PLAIN, certified("web.shop.svc"), GREEN),
    both_to_tls_with_all_rights=([*PLAIN, *SERVER], [*PROTECTED, *REVIEWER, *READER], GREEN),
    both_to_plain=([OVER_TLS[0], monitor(**WITH_TOKEN)], PLAIN, GREEN),
    name_added=(certified("web.shop.svc"), certified("web.shop.svc", "web"), GREEN),
    name_changed_in_both=(certified("web.shop.svc"), certified("web", serverName="web"), GREEN),
    tls_with_an_unknown_ca=(PLAIN, [OVER_TLS[0], monitor(scheme="https")], DOUBTED),
    tls_with_no_known_reader=([*PLAIN, *SERVER], [*PROTECTED, *REVIEWER], DOUBTED),
    back_to_the_default=(PLAIN, [app(args=[BIND]), monitor()], DOUBTED),
    token_dropped=([OVER_TLS[0], monitor(**WITH_TOKEN)], OVER_TLS, DOUBTED),
    proxy_replaced_by_a_default=(
        [behind_proxy(":8080"), monitor(**WITH_TOKEN)],
        [app(args=[BIND]), monitor(**WITH_TOKEN)],
        DOUBTED,
    ),
    tls_without_a_token=(PLAIN, [*OVER_TLS, *DELEGATOR], (True, ["scrape/token"])),
    reviews_taken=([*PROTECTED, *REVIEWER], PROTECTED, (True, ["scrape/token"])),
    delegation_taken=([*PROTECTED, *DELEGATOR], PROTECTED, (True, ["scrape/token"])),
    reader_unbound=([*PROTECTED, *READER], [*PROTECTED, READER[0]], (True, ["scrape/token"])),
    name_taken=(certified("web.shop.svc"), certified("web"), (False, ["scrape/server-name"])),
)
def test_an_edit(before, after, expected):
    found = compare(before, after)
    assert (bool(found.unknown), [finding.check for finding in found.new_findings]) == expected
    assert bool(found.targets("lost")) == found.is_blocked
