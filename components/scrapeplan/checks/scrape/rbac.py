"""Whether RBAC lets a server's service account discover what a job looks for."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.interface import CheckContext, Result, checker
from scrapeplan.checks.skipped import NO_SERVER, NotChecked
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import rbac, selectors
from scrapeplan.inventory.kubernetes.rbac import Binding, PolicyRule
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.scrapers import OtherServer, victoriametrics
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery

FORBIDDEN = Check("scrape/rbac", "error")
NO_WATCH = Check("scrape/no-watch", "warning")

_KINDS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
_NAMESPACE_CONTENTS = (*kinds.WORKLOADS, *kinds.MONITORS, "RoleBinding", "Service")
TOKEN_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_READ_BY_ROLE = {
    "endpoints": ("endpoints", "pods", "services"),
    "endpointslice": ("endpointslices", "pods", "services"),
    "ingress": ("ingresses",),
    "pod": ("pods",),
    "service": ("services",),
}
_DISCOVERED = {"*", *(name for names in _READ_BY_ROLE.values() for name in names)} - {"ingresses"}
_GROUPS = {
    "endpointslices": "discovery.k8s.io",
    "ingresses": "networking.k8s.io",
    "subjectaccessreviews": "authorization.k8s.io",
    "tokenreviews": "authentication.k8s.io",
}


@checker(Route, stage="access")
def missing_permissions(route: Route, context: CheckContext) -> Iterator[Result]:
    """Yields what RBAC denies the route's server: listing, watching, or the use of its token."""
    access = context.index(Rbac, context.inventory)
    results = (access.unlisted(route), access.lost_token_right(route), access.unwatched(route))
    return filter(None, results)


class AccountGrants(NamedTuple):
    """The RBAC rules that the input gives one service account, in one namespace or in all."""

    rules: list[PolicyRule]
    # Why the account may have more rules than these.
    doubt: str | None
    # The bindings and roles that the rules come from.
    sources: tuple[Ref, ...] = ()

    def allow(self, resource: str, verb: str = "list") -> bool:
        """Returns whether a rule allows the verb on the resource.

        Discovery runs on informers. They never `get`, and without `watch` they list again.
        """
        return any(_covers(rule, verb, resource) for rule in self.rules)

    def allow_scraping(self, path: str) -> set[str]:
        """Returns which rights to scrape are held: `nodes/metrics`, and `get` on the path.

        A kubelet asks a token for the first, and kube-rbac-proxy for the second.
        """
        by_url = any(_covers_url(rule, path) for rule in self.rules)
        held = {"nodes/metrics": self.allow("nodes/metrics", "get"), path: by_url}
        return {right for right, is_held in held.items() if is_held}

    @property
    def are_for_discovery(self) -> bool:
        """Returns whether a rule names something that discovery reads, with whatever verbs."""
        return any(not _DISCOVERED.isdisjoint(rule.resources) for rule in self.rules)


class Rbac:
    """Answers what a service account may do, from the roles and bindings of an inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.grants = cache(self._grants)
        self._cluster_wide = cache(self._grants_of_bindings)
        self._is_mentioned = cache(self._mentions)
        self.base: Rbac | None = Rbac(inventory.base) if inventory.base else None

    def unlisted(self, route: Route) -> Fault | NotChecked | None:
        """Returns a fault or a doubt, unless the server may list all that the job discovers."""
        needs = list(_needed_resources(route))
        if route.server is None:
            return NotChecked("RBAC", NO_SERVER, is_about_the_job=False) if needs else None
        account = route.server.service_account
        if needs and self.inventory.was_deleted(account):
            return _without_account(route, route.server)
        unmet = [
            (namespace, resource)
            for namespace, resource in needs
            if not self.grants(account, namespace).allow(resource)
        ]
        doubts = {need: self._why_unsure(account, *need) for need in unmet}
        sources = set[Ref]()
        for side in filter(None, (self, self.base)):
            for namespace, _ in unmet:
                sources.update(side.grants(account, namespace).sources)
        evidence = tuple(sorted(sources))
        if denied := [need for need in unmet if not doubts[need]]:
            return _forbidden(route, route.server, denied)._replace(evidence=evidence)
        doubt = next(filter(None, doubts.values()), None)
        return NotChecked("RBAC", doubt, evidence) if doubt else None

    def may_discover(self, account: Ref, namespace: str, role: str) -> bool:
        """Returns whether the account may list what a `kubernetes_sd_configs` role needs."""
        return all(map(self.grants(account, namespace).allow, _READ_BY_ROLE[role]))

    def lost_token_right(self, route: Route) -> NotChecked | None:
        """Returns a doubt if the job sends the server's token, which has lost a right to scrape."""
        job = route.pool.job
        if not (self.base and route.server and job.scheme == "https"):
            return None
        if TOKEN_FILE not in str(job.credentials):
            return None
        account = route.server.service_account
        before, after = (side.grants(account, None) for side in (self.base, self))
        lost = before.allow_scraping(job.path) - after.allow_scraping(job.path)
        # Only the kubelet asks for nodes/metrics, and it asks for nothing else.
        is_kubelet = "kubelet" in selectors.equalities(route.monitor.selector).values()
        right = "nodes/metrics" if is_kubelet else job.path
        if right not in lost:
            return None
        reason = f"{account.qualified} may no longer get {right}, so targets may refuse its token"
        return NotChecked("RBAC", reason, tuple(sorted({*before.sources, *after.sources})))

    def unwatched(self, route: Route) -> Finding | None:
        """Returns a finding if the server may list, but not watch, what the job discovers."""
        if route.server is None:
            return None
        account = route.server.service_account
        unwatched = []
        for namespace, resource in _needed_resources(route):
            grants = self.grants(account, namespace)
            if grants.allow(resource) and not grants.allow(resource, "watch") and not grants.doubt:
                unwatched.append(resource)
        if not unwatched:
            return None
        message = (
            f"{route.server.ref} may not watch {some(unwatched)}, "
            "so it lists them over and over, and sees changes late"
        )
        fix = f"Grant the service account {account.qualified} watch on them."
        return NO_WATCH.finding(route.about, message, fix, route.locate())

    def _why_unsure(self, account: Ref, namespace: str | None, resource: str) -> str | None:
        """Returns why the account may have a right that the input does not give it."""
        inventory, grants = self.inventory, self.grants(account, namespace)
        if grants.doubt or "RoleBinding" in inventory.listed:
            return grants.doubt
        if self.base and self.base.grants(account, namespace).allow(resource):
            return None
        if not self._is_mentioned(account):
            return f"the input binds no role to the service account {account.qualified}"
        contents = (inventory.of_kind(kind, namespace=namespace) for kind in _NAMESPACE_CONTENTS)
        if namespace and not any(contents):
            return f"the input does not hold the namespace {namespace}"
        # If the files grant some discovery rights here or in the server's namespace, they are
        # taken to grant all that the account has.
        if grants.are_for_discovery or self.grants(account, account.namespace).are_for_discovery:
            return None
        return f"the input holds only some of the rights of the service account {account.qualified}"

    def _grants(self, account: Ref, namespace: str | None) -> AccountGrants:
        """Returns the account's rules in one namespace or (None) across the cluster."""
        parts = [self._cluster_wide(account, None)]
        parts += [self._grants_of_bindings(account, namespace)] if namespace else []
        doubts = [self._why_unread(namespace), *(part.doubt for part in parts)]
        return AccountGrants(
            [rule for part in parts for rule in part.rules],
            next(filter(None, doubts), None),
            tuple(ref for part in parts for ref in part.sources),
        )

    def _why_unread(self, namespace: str | None) -> str | None:
        """Returns why the cluster's roles or bindings were not all read, or None if they were."""
        inventory = self.inventory
        if refused := inventory.forbidden & {*_KINDS}:
            return f"the cluster did not let us read {some(f'{kind}s' for kind in refused)}"
        is_listed = "RoleBinding" in inventory.listed
        if namespace and is_listed and not inventory.lists("RoleBinding", namespace):
            return f"the namespace {namespace} was not read"
        return None

    def _mentions(self, account: Ref) -> bool:
        """Returns whether any binding names the account. If none does, the files lack its RBAC."""
        return any(
            subject.name in (account.name, _user_name(account))
            for binding in self.inventory.of_kind("ClusterRoleBinding", "RoleBinding")
            for subject in rbac.binding(binding).subjects
        )

    def _grants_of_bindings(self, account: Ref, namespace: str | None) -> AccountGrants:
        """Returns what a namespace's RoleBindings grant or, with None, the ClusterRoleBindings."""
        inventory = self.inventory
        rules, sources, doubt = list[PolicyRule](), list[Ref](), None
        kind = "RoleBinding" if namespace else "ClusterRoleBinding"
        for resource in inventory.of_kind(kind, namespace=namespace):
            binding = rbac.binding(resource)
            if not _binds(binding, account):
                continue
            role = inventory.get(binding.role)
            sources += (resource.ref, binding.role)
            if role:
                rules += self._rules_of(role)
                may_have_more = rbac.role(role).is_aggregated
            else:
                may_have_more = not inventory.was_deleted(binding.role)
            if may_have_more and "ClusterRole" not in inventory.listed:
                doubt = doubt or f"the input does not hold all the rules of {binding.role}"
        return AccountGrants(rules, doubt, tuple(sources))

    def _rules_of(self, role: Resource) -> list[PolicyRule]:
        """Returns the role's rules, and those of the ClusterRoles that it aggregates."""
        parts = [
            part
            for selector in rbac.role(role).aggregates
            for part in self.inventory.of_kind("ClusterRole")
            if selectors.matches(selector, part.labels)
        ]
        return [rule for part in (role, *parts) for rule in rbac.role(part).rules]


def _needed_resources(route: Route) -> Iterator[tuple[str | None, str]]:
    """Yields each namespace and resource that the job's discovery lists. None is cluster-wide."""
    if isinstance(route.server, OtherServer) and route.server.has_own_rights:
        return
    for config in route.pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery):
            for namespace in config.namespaces or [None]:
                yield from ((namespace, resource) for resource in _READ_BY_ROLE[config.role])
            if config.attach_node:
                yield None, "nodes"


def _user_name(account: Ref) -> str:
    return f"system:serviceaccount:{account.namespace}:{account.name}"


def _binds(binding: Binding, account: Ref) -> bool:
    """Returns whether the binding names the service account, its user or one of its groups."""
    identities = [
        ("User", _user_name(account)),
        ("Group", "system:authenticated"),
        ("Group", "system:serviceaccounts"),
        ("Group", f"system:serviceaccounts:{account.namespace}"),
    ]
    return any(
        subject == account or (subject.kind, subject.name) in identities
        for subject in binding.subjects
    )


def _covers(rule: PolicyRule, verb: str, resource: str) -> bool:
    """Returns whether a rule allows a verb on a whole resource. Models RBAC's `RuleAllows`."""
    group = _GROUPS.get(resource, "")
    pairs = ((verb, rule.verbs), (resource, rule.resources), (group, rule.api_groups))
    return not rule.has_resource_names and all(
        wanted in granted or "*" in granted for wanted, granted in pairs
    )


def _covers_url(rule: PolicyRule, path: str) -> bool:
    """Returns whether a rule allows `get` on a path. Models RBAC's `NonResourceURLMatches`."""
    return not {"get", "*"}.isdisjoint(rule.verbs) and any(
        path.startswith(url.rstrip("*")) if url.endswith("*") else url == path
        for url in rule.non_resource_urls
    )


def _forbidden(route: Route, server: Server, denied: list[tuple[str | None, str]]) -> Fault:
    """Returns the fault of a server that may not list these resources in these namespaces."""
    account, what = server.service_account.qualified, some(resource for _, resource in denied)
    namespaces = [namespace for namespace, _ in denied if namespace]
    if len(namespaces) == len(denied):
        where, means = f"in {some(namespaces)}", f"a Role and a RoleBinding in {some(namespaces)}"
    else:
        where, means = "across the cluster", "a ClusterRole and a ClusterRoleBinding"
    message = f"{server.ref} may not list and watch {what} {where}, so it discovers nothing there"
    fix = f"Grant the service account {account} get, list and watch on them, with {means}."
    location = route.monitor.locate(*route.monitor.selectors_path, "namespaceSelector")
    # One list that is refused keeps a namespace's informers from ever syncing.
    failing = [
        target
        for target in route.pool.targets
        if len(namespaces) < len(denied) or target.object.namespace in namespaces
    ]
    return Fault("access", FORBIDDEN, message, fix, location, failing)


def _without_account(route: Route, server: Server) -> Fault:
    """Returns the fault of a server whose service account was deleted."""
    account = server.service_account
    message = f"{server.ref} discovers nothing: its service account {account.qualified} was deleted"
    is_named = server.ref.kind in (*kinds.SERVERS, *victoriametrics.SERVERS)
    field = "serviceAccountName" if is_named else "serviceAccount"
    fix = f"Keep the account, or give the server another with {field}."
    location = server.locate("spec", field)
    return Fault("access", FORBIDDEN, message, fix, location, route.pool.targets, (account,))
