"""Whether RBAC lets a server's service account discover what a job looks for."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.skipped import NO_SERVER, NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, rbac, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.rbac import Binding, PolicyRule
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.scrapers import OtherServer, victoriametrics
from scrapeplan.inventory.servers import Server
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery

FORBIDDEN = Check("scrape/rbac", "error")
NO_WATCH = Check("scrape/no-watch", "warning")

_KINDS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
_CONTENTS = (*kinds.WORKLOADS, *kinds.MONITORS, "RoleBinding", "Service")
_TOKEN_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_READ_BY_ROLE = {
    "endpoints": ("endpoints", "pods", "services"),
    "endpointslice": ("endpointslices", "pods", "services"),
    "ingress": ("ingresses",),
    "pod": ("pods",),
    "service": ("services",),
}
_DISCOVERED = {"*", *(name for names in _READ_BY_ROLE.values() for name in names)} - {"ingresses"}
_GROUPS = {"endpointslices": "discovery.k8s.io", "ingresses": "networking.k8s.io"}


class Grants(NamedTuple):
    rules: list[PolicyRule]
    # Why there may be more than these.
    doubt: str | None
    # The bindings and roles that they come from.
    sources: tuple[Ref, ...] = ()

    def allow(self, resource: str, verb: str = "list") -> bool:
        """Discovery runs on informers. They never `get`, and without `watch` they list again."""
        return any(_covers(rule, verb, resource) for rule in self.rules)

    def allow_scraping(self, path: str) -> set[str]:
        """Returns the rights held, of those that a kubelet or kube-rbac-proxy asks of a token."""
        by_url = any(_covers_url(rule, path) for rule in self.rules)
        held = {"nodes/metrics": self.allow("nodes/metrics", "get"), path: by_url}
        return {right for right, is_held in held.items() if is_held}

    @property
    def are_for_discovery(self) -> bool:
        """Returns whether a rule names something that discovery reads, with whatever verbs."""
        return any(not _DISCOVERED.isdisjoint(rule.resources) for rule in self.rules)


class Rbac:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.grants = cache(self._grants)
        self._cluster_wide = cache(self._bound_by)
        self._is_mentioned = cache(self._mentions)
        self._before: Rbac | None = Rbac(inventory.base) if inventory.base else None

    def of(self, route: Route) -> Fault | NotChecked | None:
        """Returns the fault or the doubt, or None if the server may read all that the job needs."""
        needs = list(_needs(route))
        if route.server is None:
            return NotChecked("RBAC", NO_SERVER, is_about_the_job=False) if needs else None
        account = route.server.service_account
        if needs and self._inventory.was_deleted(account):
            return _without_account(route, route.server)
        unmet = [(ns, what) for ns, what in needs if not self.grants(account, ns).allow(what)]
        doubts = {need: self._doubt(account, *need) for need in unmet}
        sides = filter(None, (self, self._before))
        sources = {e for side in sides for ns, _ in unmet for e in side.grants(account, ns).sources}
        evidence = tuple(sorted(sources))
        if denied := [need for need in unmet if not doubts[need]]:
            return _forbidden(route, route.server, denied)._replace(evidence=evidence)
        doubt = next(filter(None, doubts.values()), None)
        return NotChecked("RBAC", doubt, evidence) if doubt else None

    def of_token(self, route: Route) -> NotChecked | None:
        """Returns a doubt if the job sends the server's token, and that has lost a right."""
        job = route.pool.job
        if not (self._before and route.server and job.scheme == "https"):
            return None
        if _TOKEN_FILE not in str(job.credentials):
            return None
        account = route.server.service_account
        was, now = (side.grants(account, None) for side in (self._before, self))
        lost = was.allow_scraping(job.path) - now.allow_scraping(job.path)
        # Only the kubelet asks for nodes/metrics, and it asks for nothing else.
        is_kubelet = "kubelet" in selectors.equalities(route.monitor.selector).values()
        if (right := "nodes/metrics" if is_kubelet else job.path) not in lost:
            return None
        reason = f"{account.qualified} may no longer get {right}, so targets may refuse its token"
        return NotChecked("RBAC", reason, tuple(sorted({*was.sources, *now.sources})))

    def unwatched(self, route: Route) -> Fault | None:
        """Returns a fault if the server may list, and may not watch, what the job needs."""
        if route.server is None:
            return None
        account = route.server.service_account
        unwatched = [
            what
            for namespace, what in _needs(route)
            if (grants := self.grants(account, namespace)).allow(what)
            and not (grants.allow(what, "watch") or grants.doubt)
        ]
        if not unwatched:
            return None
        message = (
            f"{route.server.ref} may not watch {some(unwatched)}, "
            "so it lists them over and over, and sees changes late"
        )
        fix = f"Grant the service account {account.qualified} watch on them."
        return Fault("access", NO_WATCH, message, fix, route.locate())

    def _doubt(self, account: Ref, namespace: str | None, resource: str) -> str | None:
        """Returns why the account may have a right that the input does not give it."""
        inventory, grants = self._inventory, self.grants(account, namespace)
        if grants.doubt or "RoleBinding" in inventory.listed:
            return grants.doubt
        if self._before and self._before.grants(account, namespace).allow(resource):
            return None
        if not self._is_mentioned(account):
            return f"the input binds no role to the service account {account.qualified}"
        if namespace and not any(inventory.of_kind(k, namespace=namespace) for k in _CONTENTS):
            return f"the input does not hold the namespace {namespace}"
        # Files that set up discovery here, or at the server's home, are where it is granted.
        if grants.are_for_discovery or self.grants(account, account.namespace).are_for_discovery:
            return None
        return f"the input holds only some of the rights of the service account {account.qualified}"

    def _grants(self, account: Ref, namespace: str | None) -> Grants:
        """Returns the account's rules in one namespace or (None) across the cluster."""
        found = [self._cluster_wide(account, None)]
        found += [self._bound_by(account, namespace)] if namespace else []
        doubts = [self._unread(namespace), *(each.doubt for each in found)]
        return Grants(
            [rule for each in found for rule in each.rules],
            next(filter(None, doubts), None),
            tuple(ref for each in found for ref in each.sources),
        )

    def _unread(self, namespace: str | None) -> str | None:
        inventory = self._inventory
        if refused := inventory.forbidden & {*_KINDS}:
            return f"the cluster did not let us read {some(f'{kind}s' for kind in refused)}"
        is_listed = "RoleBinding" in inventory.listed
        if namespace and is_listed and not inventory.lists("RoleBinding", namespace):
            return f"the namespace {namespace} was not read"
        return None

    def _mentions(self, account: Ref) -> bool:
        """Returns whether any binding names the account. If none does, the files lack its RBAC."""
        return any(
            subject.name in (account.name, _user(account))
            for binding in self._inventory.of_kind("ClusterRoleBinding", "RoleBinding")
            for subject in rbac.binding(binding).subjects
        )

    def _bound_by(self, account: Ref, namespace: str | None) -> Grants:
        inventory, rules, doubt, sources = self._inventory, [], None, list[Ref]()
        kind = "RoleBinding" if namespace else "ClusterRoleBinding"
        for each in inventory.of_kind(kind, namespace=namespace):
            if not _binds(binding := rbac.binding(each), account):
                continue
            role = inventory.get(binding.role)
            sources += (each.ref, binding.role)
            rules += self._rules_of(role) if role else []
            is_open = (
                rbac.role(role).is_aggregated if role else not inventory.was_deleted(binding.role)
            )
            if is_open and "ClusterRole" not in inventory.listed:
                doubt = doubt or f"the input does not hold all the rules of {binding.role}"
        return Grants(rules, doubt, tuple(sources))

    def _rules_of(self, role: Resource) -> list[PolicyRule]:
        """Returns the role's rules, and those of the ClusterRoles that it aggregates."""
        parts = [
            each
            for selector in rbac.role(role).aggregates
            for each in self._inventory.of_kind("ClusterRole")
            if selectors.matches(selector, each.labels)
        ]
        return [rule for each in (role, *parts) for rule in rbac.role(each).rules]


def _needs(route: Route) -> Iterator[tuple[str | None, str]]:
    if isinstance(route.server, OtherServer) and route.server.has_own_rights:
        return
    for config in route.pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery):
            for namespace in config.namespaces or [None]:
                yield from ((namespace, resource) for resource in _READ_BY_ROLE[config.role])
            if config.attach_node:
                yield None, "nodes"


def _user(account: Ref) -> str:
    return f"system:serviceaccount:{account.namespace}:{account.name}"


def _binds(binding: Binding, account: Ref) -> bool:
    identities = [
        ("User", _user(account)),
        ("Group", "system:authenticated"),
        ("Group", "system:serviceaccounts"),
        ("Group", f"system:serviceaccounts:{account.namespace}"),
    ]
    return any(each == account or (each.kind, each.name) in identities for each in binding.subjects)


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
        each
        for each in route.pool.targets
        if len(namespaces) < len(denied) or each.object.namespace in namespaces
    ]
    return Fault("access", FORBIDDEN, message, fix, location, failing)


def _without_account(route: Route, server: Server) -> Fault:
    account = server.service_account
    message = f"{server.ref} discovers nothing: its service account {account.qualified} was deleted"
    is_named = server.ref.kind in (*kinds.SERVERS, *victoriametrics.SERVERS)
    field = "serviceAccountName" if is_named else "serviceAccount"
    fix = f"Keep the account, or give the server another with {field}."
    location = server.locate("spec", field)
    check = FORBIDDEN
    return Fault("access", check, message, fix, location, route.pool.targets, (account,))
