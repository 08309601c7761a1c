"""An endpoint that has the API server review each scraper's token, and cannot accept this one."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from scrapeplan.checks.faults import Route, where_to_edit
from scrapeplan.checks.scrape.metrics_flags import MetricsServer
from scrapeplan.checks.scrape.rbac import TOKEN_FILE, AccountGrants, Rbac
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.resources import Ref, as_mapping
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

TOKEN = Check("scrape/token", "warning")

_REVIEWS = ("tokenreviews", "subjectaccessreviews")
# Every cluster has this role, which allows both reviews.
_DELEGATOR = Ref("ClusterRole", "", "system:auth-delegator")


def refused_token(
    route: Route, target: Target, pod: Pod, server: MetricsServer, rbac: Rbac
) -> Iterator[Finding]:
    """Yields each reason why a protected endpoint refuses the scrape."""
    endpoint, account = f"port {target.port} of {pod.owner}", workloads.account(pod.resource)
    if not _has_credentials(target):
        if is_protected(target, pod, server, rbac):
            message = f"{endpoint} asks for a token, and the monitor sends none"
            fix = f"Add `authorization` to {where_to_edit(route.monitor)}, or to its scrape class."
            yield TOKEN.finding(route.about, message, fix, route.locate())
        return
    if not _may_be_protected(target, server) or server.program.own_rules in server.flags:
        return
    old = rbac.base.inventory.get(pod.owner) if rbac.base else None
    had = _reviews(rbac.base.grants(workloads.account(old), None)) if rbac.base and old else set()
    has_own_account = not any(flag.endswith("kubeconfig") for flag in server.flags)
    lacking = [review for review in _REVIEWS if review not in _reviews(rbac.grants(account, None))]
    if lacking and has_own_account and _is_evident(account, had.issuperset(lacking), rbac):
        message = (
            f"{endpoint} has the API server review each token, and its service account "
            f"{account.qualified} may not create {' or '.join(lacking)}, so every scrape fails"
        )
        fix = "Bind the ClusterRole system:auth-delegator to it, with a ClusterRoleBinding."
        yield TOKEN.finding(route.about, message, fix, route.locate())
    if route.server and TOKEN_FILE in str(target.job.credentials):
        scraper = route.server.service_account
        old = rbac.base.inventory.get(route.server.ref) if rbac.base else None
        old_scraper = (
            servers.of(old).service_account if old and old.ref == target.server else scraper
        )
        could = bool(rbac.base and _may_get(target, old_scraper, rbac.base))
        if not _may_get(target, scraper, rbac) and _is_evident(scraper, could, rbac):
            message = f"{endpoint} refuses {scraper.qualified}, which may not get {target.path}"
            fix = (
                f"Bind a ClusterRole with `nonResourceURLs: [{target.path}]` and `verbs: [get]` "
                "to that service account, with a ClusterRoleBinding."
            )
            yield TOKEN.finding(route.about, message, fix, route.locate())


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
