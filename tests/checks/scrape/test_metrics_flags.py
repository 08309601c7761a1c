"""A pod whose flags, rights or Certificate contradict its monitor, in `check` and in `diff`."""

from scrapeplan.checks.scrape.rbac import TOKEN_FILE
from tests.builders import manifest, prometheus, rows, service, service_monitor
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
    kube_state_metrics=(app(image="a/kube-state-metrics", args=["--port=80"]), {}, "not-served"),
    another_programs_port=(app(args=["--port=80"]), {}, None),
    from_a_variable=(app(args=["--metrics-addr=$(ADDRESS)"], env=variable("0")), {}, "not-served"),
    variable_agrees=(app(args=["--metrics-addr=$(ADDRESS)"], env=variable(":9102")), {}, None),
    variable_from_elsewhere=(app(args=["--metrics-addr=$(ADDRESS)"]), {}, None),
    another_host=(app(args=["--metrics-addr=statsd:8125"]), {}, None),
    pods_own_address=(app(args=["--metrics-addr=$(POD_IP):8080"]), {}, "not-served"),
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
GREEN, DOUBTED = (False, False, []), (False, True, [])
WARNED = (False, True, ["scrape/token"])


def lost(check):
    return True, False, [f"scrape/{check}"]


def kubebuilder(*args, port=8443, bind=8443, cert=("--metrics-cert-path=/certs",), **endpoint):
    """As Kubebuilder scaffolds it: no port is declared, and TLS is on by default."""
    workload, certificate, _ = certified("web.shop.svc")
    container = workload["spec"]["template"]["spec"]["containers"][0]
    container |= {"args": [f"--metrics-bind-address=:{bind}", *cert, *args], "ports": []}
    key = {"name": "tls", "key": "tls.key"}
    tls = {"serverName": "web.shop.svc", "ca": {"secret": key}, "cert": {"secret": key}}
    own = {"port": "https", "scheme": "https", "tlsConfig": tls | {"keySecret": key}}
    endpoint = own | {"bearerTokenFile": TOKEN_FILE} | endpoint
    return [
        workload,
        certificate,
        service(ports=[{"name": "https", "port": 8443, "targetPort": port}]),
        service_monitor(endpoints=[{key: value for key, value in endpoint.items() if value}]),
        *REVIEWER,
    ]


def proxied(address, upstream):
    workload = behind_proxy(f"127.0.0.1:{address}", f"--upstream=http://127.0.0.1:{upstream}/")
    return [workload, monitor(**WITH_TOKEN), TOKEN]


def on_pod_ip(port):
    """node-exporter as kube-prometheus runs it, where the proxy may share its port number."""
    flags = ["--secure-listen-address=[$(IP)]:9102", f"--upstream=http://127.0.0.1:{port}/"]
    env = [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    listen = f"--web.listen-address=127.0.0.1:{port}"
    workload = app(proxy() | {"args": flags, "env": env}, ports=[], args=[listen])
    return [workload, monitor(**WITH_TOKEN), TOKEN]


def flagged(*args, **endpoint):
    return [app(args=list(args)), monitor(**endpoint)]


SKIPPED = {"tlsConfig": {"insecureSkipVerify": True}}


@rows(
    "before, after, expected",
    flag_and_port=([on_port(9102), monitor()], [on_port(8080), monitor()], GREEN),
    host_spelled_out=(flagged(BIND), flagged("--metrics-bind-address", "0.0.0.0:9102"), GREEN),
    turned_off=(flagged(BIND), flagged("--metrics-bind-address=0"), lost("not-served")),
    first_flag_turns_it_off=(flagged(), flagged("--metrics-addr=0"), lost("not-served")),
    flag_alone=(flagged(BIND), flagged("--metrics-bind-address=:8080"), lost("not-served")),
    to_loopback=(flagged(BIND), flagged("--metrics-bind-address=127.0.0.1:9102"), lost("loopback")),
    pod_to_tls=(PLAIN, flagged(BIND, SECURE), lost("scheme")),
    monitor_to_plain=(OVER_TLS, flagged(BIND, SECURE), lost("scheme")),
    old_contradiction=(flagged("--metrics-addr=0"), flagged("--metrics-addr=0", "-v"), GREEN),
    old_contradiction_hides_no_loss=(
        flagged("--metrics-addr=0"),
        flagged("--metrics-addr=0")[:1],
        (True, False, []),
    ),
    upstream_and_flag=(proxied(8080, 8080), proxied(8081, 8081), GREEN),
    upstream_and_flag_on_the_pods_address=(on_pod_ip(9102), on_pod_ip(9103), GREEN),
    upstream_alone=(proxied(8080, 8080), proxied(8080, 8081), lost("not-served")),
    both_to_tls_with_all_rights=([*PLAIN, *SERVER], [*PROTECTED, *REVIEWER, *READER], GREEN),
    both_to_tls_with_no_token=(PLAIN, OVER_TLS, WARNED),
    both_to_tls_with_no_reviews=([*PLAIN, *SERVER], [*PROTECTED, *READER], WARNED),
    both_to_tls_with_no_reader=([*PLAIN, *SERVER], [*PROTECTED, *REVIEWER], lost("token")),
    both_to_tls_with_anothers_token=(
        PLAIN,
        [on_port(8443, SECURE), monitor(**WITH_TOKEN), TOKEN, *REVIEWER],
        DOUBTED,
    ),
    both_to_tls_that_wants_no_token=(
        flagged("--web.listen-address=:9102"),
        flagged("--web.listen-address=:9102", "--web.enable-tls", **UNVERIFIED),
        GREEN,
    ),
    both_to_plain=([OVER_TLS[0], monitor(**WITH_TOKEN)], PLAIN, GREEN),
    name_added=(certified("web.shop.svc"), certified("web.shop.svc", "web"), GREEN),
    name_changed_in_both=(certified("web.shop.svc"), certified("web", serverName="web"), GREEN),
    verified_by_an_unknown_ca=(OVER_TLS, flagged(BIND, SECURE, scheme="https"), DOUBTED),
    back_to_the_default=(PLAIN, flagged(BIND), DOUBTED),
    token_dropped=([OVER_TLS[0], monitor(**WITH_TOKEN)], OVER_TLS, DOUBTED),
    proxy_replaced_by_a_default=(
        [behind_proxy(":8080"), monitor(**WITH_TOKEN)],
        flagged(BIND, **WITH_TOKEN),
        DOUBTED,
    ),
    tls_without_a_token=(PLAIN, [*OVER_TLS, *DELEGATOR], lost("token")),
    reviews_taken=([*PROTECTED, *REVIEWER], PROTECTED, lost("token")),
    delegation_taken=([*PROTECTED, *DELEGATOR], PROTECTED, lost("token")),
    reader_unbound=(
        [*PROTECTED, *REVIEWER, *READER],
        [*PROTECTED, *REVIEWER, READER[0]],
        (True, True, ["scrape/token"]),
    ),
    reader_of_an_open_endpoint=([*PROTECTED, *READER], [*PROTECTED, READER[0]], WARNED),
    name_taken=(certified("web.shop.svc"), certified("web"), lost("server-name")),
    certificate_no_longer_named=(
        certified("web.shop.svc"),
        certified("web.shop.svc", flag="-v"),
        DOUBTED,
    ),
    scaffold_flag_and_target_port=(kubebuilder(), kubebuilder(port=8444, bind=8444), GREEN),
    scaffold_flag_alone=(kubebuilder(), kubebuilder(bind=8444), lost("not-served")),
    scaffold_to_plain=(kubebuilder(), kubebuilder("--metrics-secure=false"), lost("scheme")),
    scaffold_default_spelled_out=(kubebuilder(), kubebuilder(SECURE), GREEN),
    scaffold_reviews_taken=(kubebuilder(), kubebuilder()[:-1], lost("token")),
    scaffold_token_dropped=(kubebuilder(), kubebuilder(bearerTokenFile=None), lost("token")),
    scaffold_verified_without_the_flag=(
        kubebuilder(cert=(), **SKIPPED),
        kubebuilder(cert=()),
        DOUBTED,
    ),
    scaffold_verified=(kubebuilder(cert=(), **SKIPPED), kubebuilder(), GREEN),
)
def test_an_edit(before, after, expected):
    found = compare(before, after)
    checks = [finding.check for finding in found.new_findings]
    assert (bool(found.targets("lost")), bool(found.unknown), checks) == expected


def test_the_flag_is_the_cause():
    (impact,) = compare(flagged(BIND), flagged("-v", "--metrics-bind-address=0")).impacts
    assert impact.causes[0].text == "the flag --metrics-bind-address changed"


def test_a_silenced_contradiction_is_no_loss():
    before, after = flagged(BIND), flagged("--metrics-bind-address=0")
    found = compare(before, after, checks={"scrape/not-served": "ignore"})
    assert (found.verdict, found.impacts) == ("incomplete", ())
