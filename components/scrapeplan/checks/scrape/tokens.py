"""An endpoint that has the API server review each scraper's token, and cannot accept this one."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from scrapeplan.checks.faults import Fault, Route, where_to_edit
from scrapeplan.checks.scrape.rbac import TOKEN_FILE, Rbac
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping
from scrapeplan.targets import metrics_flags
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.metrics_flags import MetricsServer
from scrapeplan.targets.prometheus.scraping import Target

TOKEN = Check("scrape/token", "warning")

_TOKEN_FIELDS = {"authorization", "bearerTokenFile", "bearerTokenSecret"}
_REVIEWS = ("tokenreviews", "subjectaccessreviews")
# Every cluster has this role, which allows both reviews.
_DELEGATOR = Ref("ClusterRole", "", "system:auth-delegator")


class _Refusal(NamedTuple):
    # A clause that follows "port N of WORKLOAD".
    problem: str
    fix: str
    # The account that lacks a right, if one does.
    account: Ref | None = None


def refused_token(
    route: Route, target: Target, pod: Pod, server: MetricsServer, rbac: Rbac
) -> Finding | Fault | None:
    """Returns a finding if an endpoint that may be protected gets no token that it can accept.

    That is a fault where the program, or its right to review tokens, shows that it is protected.
    """
    if not may_be_protected(target, server):
        return None
    old = _in_base(pod.owner, rbac)
    always_reviews = server.program.reviews_tokens == "always"
    is_protected = always_reviews or _is_granted_token_reviews(pod.resource, rbac)
    turns_tls_on = old is not None and _has_turned_tls_on(old, server)
    refusal = None
    if token_of(target):
        if server.program.own_rules not in server.flags:
            refusal = _missing_reviews(pod, server, rbac, turns_tls_on)
            refusal = refusal or _missing_reader(route, target, rbac, turns_tls_on)
    elif (is_protected or turns_tls_on) and not _has_other_credentials(target, server):
        fix = f"Add `authorization` to {where_to_edit(route.monitor)}, or to its scrape class."
        refusal = _Refusal("seems to ask for a token, and the monitor sends none", fix)
    if refusal is None:
        return None
    message = f"port {target.port} of {pod.owner} {refusal.problem}"
    # The old account's rights do not show that another account has none outside the files.
    has_new_account = old and workloads.account(old) != workloads.account(pod.resource)
    was_protected = old and rbac.base and _is_granted_token_reviews(old, rbac.base)
    if not (is_protected or was_protected) or (refusal.account and has_new_account):
        return TOKEN.finding(route.about, message, refusal.fix, route.locate())
    sides = filter(None, (rbac, rbac.base))
    grants = (side.grants(refusal.account, None) for side in sides if refusal.account)
    evidence = tuple(sorted({ref for granted in grants for ref in granted.sources}))
    return Fault("access", TOKEN, message, refusal.fix, route.locate(), evidence=evidence)


def _missing_reviews(
    pod: Pod, server: MetricsServer, rbac: Rbac, turns_tls_on: bool
) -> _Refusal | None:
    """Returns a refusal if the pod's account may not have a token reviewed.

    A change that `turns_tls_on` has to bring the rights along.
    """
    if any(flag.endswith("kubeconfig") for flag in server.flags):
        return None  # The program calls the API server as someone else.
    account, old = workloads.account(pod.resource), _in_base(pod.owner, rbac)
    lacking = _denied_reviews(pod.resource, rbac)
    had_them = bool(rbac.base and old and {*lacking}.isdisjoint(_denied_reviews(old, rbac.base)))
    if not lacking or not _is_known_to_be_missing(account, turns_tls_on or had_them, rbac):
        return None
    return _Refusal(
        f"seems to have the API server review each token, and its service account "
        f"{account.qualified} may not create {' or '.join(lacking)}",
        "Bind the ClusterRole system:auth-delegator to it, with a ClusterRoleBinding.",
        account,
    )


def _missing_reader(
    route: Route, target: Target, rbac: Rbac, turns_tls_on: bool
) -> _Refusal | None:
    """Returns a refusal if the scraper sends its own token, and may not get the path."""
    if route.server is None or TOKEN_FILE not in str(target.job.credentials):
        return None
    account = old_account = route.server.service_account
    old = _in_base(route.server.ref, rbac)
    if old and old.ref.kind in kinds.SERVERS:
        old_account = servers.of(old).service_account
    had_the_right = rbac.base is not None and _may_get(target, old_account, rbac.base)
    # Files that bind nothing to the scraper are not where its rights are kept.
    is_expected = had_the_right or (turns_tls_on and bool(rbac.grants(account, None).sources))
    if _may_get(target, account, rbac) or not _is_known_to_be_missing(account, is_expected, rbac):
        return None
    return _Refusal(
        f"refuses {account.qualified}, which may not get {target.path}",
        f"Bind a ClusterRole with `nonResourceURLs: [{target.path}]` and `verbs: [get]` "
        "to that service account, with a ClusterRoleBinding.",
        account,
    )


def _in_base(ref: Ref, rbac: Rbac) -> Resource | None:
    """Returns the object as it was before the change, or None if there is no base."""
    return rbac.base.inventory.get(ref) if rbac.base else None


def _has_turned_tls_on(old: Resource, server: MetricsServer) -> bool:
    """Returns whether the server's switch for TLS is on, and was not in the old workload."""
    is_on = server.scheme == "https" and server.program.tls_switch in server.flags
    return is_on and all(other.scheme != "https" for other in metrics_flags.servers(old))


def _is_granted_token_reviews(workload: Resource, rbac: Rbac) -> bool:
    """Returns whether a workload's account is given TokenReviews, by more than a wildcard."""
    grants = rbac.grants(workloads.account(workload), None)
    is_named = any("tokenreviews" in rule.resources for rule in grants.rules)
    return is_named or _DELEGATOR in grants.sources


def is_admitted(target: Target, pod: Pod, server: MetricsServer, scraper: Ref, rbac: Rbac) -> bool:
    """Returns whether the input shows that a protected endpoint accepts the scraper's own token."""
    return (
        TOKEN_FILE in str(target.job.credentials)
        and server.program.own_rules not in server.flags
        and _may_get(target, scraper, rbac)
        and not _denied_reviews(pod.resource, rbac)
    )


def may_be_protected(target: Target, server: MetricsServer) -> bool:
    """Returns whether the program may ask for a token on this path.

    Kubebuilder leaves the switch for TLS out, since it is on by default. The scrape then tells.
    """
    program = server.program
    open_paths = server.flags.get(program.open_paths, "").split(",")
    if any("$" in path or fnmatchcase(target.path, path) for path in open_paths):
        return False
    if program.reviews_tokens == "usually over TLS":
        return (server.scheme or target.scheme) == "https"
    return program.reviews_tokens == "always"


def token_of(target: Target) -> Json:
    """Returns the fields that give a job its token. They are empty if it sends none."""
    return {key: value for key, value in target.job.credentials.items() if key in _TOKEN_FIELDS}


def _has_other_credentials(target: Target, server: MetricsServer) -> bool:
    """Returns whether the job sends a password, or a client certificate that may be accepted.

    With no certificate of its own, a pod may leave TLS to a mesh, which does accept it.
    """
    credentials = target.job.credentials
    tls = as_mapping(credentials.get("tlsConfig"))
    may_take_it = (
        server.program.takes_certificates or server.program.certificate not in server.flags
    )
    has_certificate = tls.get("cert") or tls.get("certFile")
    return bool(credentials.keys() - {"tlsConfig"} or (has_certificate and may_take_it))


def _denied_reviews(workload: Resource, rbac: Rbac) -> list[str]:
    """Returns the reviews that the input does not let a workload's account create."""
    grants = rbac.grants(workloads.account(workload), None)
    if _DELEGATOR in grants.sources:
        return []
    return [review for review in _REVIEWS if not grants.allow(review, "create")]


def _may_get(target: Target, account: Ref, rbac: Rbac) -> bool:
    return target.path in rbac.grants(account, None).allow_scraping(target.path)


def _is_known_to_be_missing(account: Ref, is_expected: bool, rbac: Rbac) -> bool:
    """Returns whether the account really lacks a right that the input does not give it.

    It does if all of a cluster's bindings were listed, or if the right `is_expected` in the files:
    the base had it, or the change is the first to need it.
    """
    doubt = rbac.grants(account, None).doubt
    if rbac.base and is_expected:
        return doubt in (None, rbac.base.grants(account, None).doubt)
    return doubt is None and "ClusterRoleBinding" in rbac.inventory.listed
