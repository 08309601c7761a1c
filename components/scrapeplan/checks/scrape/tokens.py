"""An endpoint that has the API server review each scraper's token, and cannot accept this one."""

from fnmatch import fnmatchcase

from scrapeplan.checks.faults import Route, where_to_edit
from scrapeplan.checks.scrape.metrics_flags import MetricsServer
from scrapeplan.checks.scrape.rbac import TOKEN_FILE, AccountGrants, Rbac
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.resources import Ref, as_mapping
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

TOKEN = Check("scrape/token", "warning")

_TOKEN_FIELDS = {"authorization", "bearerTokenFile", "bearerTokenSecret"}
_REVIEWS = ("tokenreviews", "subjectaccessreviews")
# Every cluster has this role, which allows both reviews.
_DELEGATOR = Ref("ClusterRole", "", "system:auth-delegator")


def refused_token(
    route: Route, target: Target, pod: Pod, server: MetricsServer, rbac: Rbac
) -> Finding | None:
    """Returns a finding if a protected endpoint cannot accept the scrape's token, or gets none."""
    sends_token = not _TOKEN_FIELDS.isdisjoint(target.job.credentials)
    has_own_rules = server.program.own_rules in server.flags
    problem = None
    if not _has_credentials(target) and is_protected(target, pod, server, rbac):
        fix = f"Add `authorization` to {where_to_edit(route.monitor)}, or to its scrape class."
        problem = "asks for a token, and the monitor sends none", fix
    elif sends_token and not has_own_rules and _may_be_protected(target, server):
        problem = _missing_reviews(pod, server, rbac) or _missing_reader(route, target, rbac)
    if problem is None:
        return None
    message = f"port {target.port} of {pod.owner} {problem[0]}"
    return TOKEN.finding(route.about, message, problem[1], route.locate())


def _missing_reviews(pod: Pod, server: MetricsServer, rbac: Rbac) -> tuple[str, str] | None:
    """Returns the problem and its fix, if the pod's account may not have a token reviewed."""
    if any(flag.endswith("kubeconfig") for flag in server.flags):
        return None  # The program calls the API server as someone else.
    account, base = workloads.account(pod.resource), rbac.base
    lacking = [review for review in _REVIEWS if review not in _reviews(rbac.grants(account, None))]
    old = base.inventory.get(pod.owner) if base else None
    had = _reviews(base.grants(workloads.account(old), None)) if base and old else set()
    if not lacking or not _is_evident(account, had.issuperset(lacking), rbac):
        return None
    return (
        f"has the API server review each token, and its service account {account.qualified} "
        f"may not create {' or '.join(lacking)}, so every scrape fails",
        "Bind the ClusterRole system:auth-delegator to it, with a ClusterRoleBinding.",
    )


def _missing_reader(route: Route, target: Target, rbac: Rbac) -> tuple[str, str] | None:
    """Returns the problem and its fix, if the scraper sends its token and may not get the path."""
    if route.server is None or TOKEN_FILE not in str(target.job.credentials):
        return None
    account = old_account = route.server.service_account
    old = rbac.base.inventory.get(route.server.ref) if rbac.base else None
    if old and old.ref.kind in kinds.SERVERS:
        old_account = servers.of(old).service_account
    had_the_right = rbac.base is not None and _may_get(target, old_account, rbac.base)
    if _may_get(target, account, rbac) or not _is_evident(account, had_the_right, rbac):
        return None
    return (
        f"refuses {account.qualified}, which may not get {target.path}",
        f"Bind a ClusterRole with `nonResourceURLs: [{target.path}]` and `verbs: [get]` "
        "to that service account, with a ClusterRoleBinding.",
    )


def is_protected(target: Target, pod: Pod, server: MetricsServer, rbac: Rbac) -> bool:
    """Returns whether the flags, or the right to review tokens, show that it wants one."""
    if not _may_be_protected(target, server):
        return False
    grants = rbac.grants(workloads.account(pod.resource), None)
    is_named = any("tokenreviews" in rule.resources for rule in grants.rules)
    return server.program.reviews_tokens == "always" or is_named or _DELEGATOR in grants.sources


def is_admitted(target: Target, pod: Pod, server: MetricsServer, scraper: Ref, rbac: Rbac) -> bool:
    """Returns whether the input shows that a protected endpoint accepts the scraper's own token."""
    return (
        TOKEN_FILE in str(target.job.credentials)
        and server.program.own_rules not in server.flags
        and _may_get(target, scraper, rbac)
        and len(_reviews(rbac.grants(workloads.account(pod.resource), None))) == len(_REVIEWS)
    )


def _may_be_protected(target: Target, server: MetricsServer) -> bool:
    program = server.program
    open_paths = server.flags.get(program.open_paths, "").split(",")
    if any("$" in path or fnmatchcase(target.path, path) for path in open_paths):
        return False
    is_usual = program.reviews_tokens == "usually over TLS" and server.scheme == "https"
    return is_usual or program.reviews_tokens == "always"


def _has_credentials(target: Target) -> bool:
    """Returns whether the job sends a token, a password or a client certificate."""
    credentials = target.job.credentials
    tls = as_mapping(credentials.get("tlsConfig"))
    return bool(credentials.keys() - {"tlsConfig"} or tls.get("cert") or tls.get("certFile"))


def _reviews(grants: AccountGrants) -> set[str]:
    """Returns the reviews that an account may create."""
    is_delegator = _DELEGATOR in grants.sources
    return {review for review in _REVIEWS if is_delegator or grants.allow(review, "create")}


def _may_get(target: Target, account: Ref, rbac: Rbac) -> bool:
    return target.path in rbac.grants(account, None).allow_scraping(target.path)


def _is_evident(account: Ref, had_the_right: bool, rbac: Rbac) -> bool:
    """Returns whether a right that the input lacks is absent: it was taken, or all were listed."""
    doubt = rbac.grants(account, None).doubt
    if rbac.base and had_the_right:
        return doubt in (None, rbac.base.grants(account, None).doubt)
    return doubt is None and "ClusterRoleBinding" in rbac.inventory.listed
