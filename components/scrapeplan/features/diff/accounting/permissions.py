"""Finds the RBAC rights that scraping may need and that a change takes from a service account.

A server's rights to discover targets are checked by the prediction. This covers its rights to
discover Alertmanagers, and the other accounts: the operator's, another scraper's, and that of a pod
which reviews a scraper's token.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from scrapeplan.features.diff.accounting import scrape_path
from scrapeplan.features.diff.accounting.changes import ChangedObject
from scrapeplan.features.diff.accounting.scrape_path import Role, ScrapePath
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import rbac, selectors, workloads
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.resources import FieldPath, Ref, Resource, dig
from scrapeplan.rules.alerting import senders

_BINDINGS = ("ClusterRoleBinding", "RoleBinding")
_TOKEN_REVIEW_RESOURCES = ("tokenreviews", "subjectaccessreviews", "system:auth-delegator", "*")


class _Right(NamedTuple):
    # Empty for every namespace.
    namespace: str
    group: str
    # A resource, a non-resource URL, or the name of a role that the input does not have.
    resource: str
    verb: str

    def covers(self, other: "_Right") -> bool:
        is_here = self.namespace in ("", other.namespace)
        pairs = zip(self[1:], other[1:], strict=True)
        return is_here and all(own in ("*", wanted) for own, wanted in pairs)


class _Need(NamedTuple):
    """A service account, before and after the change, some of whose rights scraping needs."""

    before: Ref
    after: Ref
    # Picks the rights that matter.
    matters: Callable[[_Right], bool]
    # Why those rights matter, as a clause.
    reason: str
    # The workload whose account it is, if there is one.
    workload: ChangedObject | None = None


def lost(changes: Sequence[ChangedObject], scrapes: ScrapePath) -> Iterator[Unknown]:
    """Yields the edits that take a needed right away, and the deleted accounts of pods."""
    edited = {
        (change.before or change.resource).ref: change
        for change in changes
        if change.outlined_group is None and scrape_path.role_of_kind(change.ref.kind) is Role.RBAC
    }
    before, after = scrapes.before.side.inventory, scrapes.after.side.inventory
    old_grants, new_grants = _Grants(before), _Grants(after)
    for need in _needs(changes, scrapes, of_all_workloads=bool(edited)):
        if need.workload and need.after in edited and after.was_deleted(need.after):
            yield edited[need.after].unknown(f"the pods of {need.workload.ref} need it")
        kept = [right for right, _ in new_grants.of(need.after)]
        for right, sources in old_grants.of(need.before):
            if need.matters(right) and not any(other.covers(right) for other in kept):
                suspects = [*(edited[ref] for ref in sources if ref in edited), need.workload]
                if suspect := next(filter(None, suspects), None):
                    yield suspect.unknown(need.reason, _first_field(suspect))
                    break
    yield from _undiscovered_alertmanagers(scrapes, edited)


def _undiscovered_alertmanagers(
    scrapes: ScrapePath, edited: Mapping[Ref, ChangedObject]
) -> Iterator[Unknown]:
    """Yields each Prometheus that could discover its Alertmanagers, and may no longer."""
    before, after = scrapes.before.side, scrapes.after.side
    for server in after.inventory.of_kind("Prometheus"):
        old = before.inventory.get(server.ref)
        if old is None or not _alerting_namespaces(old) or _closed_namespaces(old, before):
            continue
        if not (closed := _closed_namespaces(server, after)):
            continue
        reason = f"{server.ref} may not be allowed to discover its Alertmanager in {some(closed)}"
        sources = before.rbac.grants(servers.of(old).service_account, min(closed)).sources
        suspect = next(
            (edited[ref] for ref in sources if ref in edited), ChangedObject(old, server)
        )
        yield suspect.unknown(reason, _first_field(suspect))


def _alerting_namespaces(server: Resource) -> set[str]:
    endpoints = dig(server.spec, "alerting").get("alertmanagers", ())
    return {endpoint.get("namespace") or server.ref.namespace for endpoint in endpoints}


def _closed_namespaces(server: Resource, side: Side) -> set[str]:
    """Returns the namespaces in which RBAC does not let a server discover its Alertmanagers."""
    account, role = servers.of(server).service_account, senders.discovery_role(server)
    namespaces = _alerting_namespaces(server)
    return {name for name in namespaces if not side.rbac.may_discover(account, name, role)}


def _first_field(change: ChangedObject) -> FieldPath:
    """Returns the changed field to point at: serviceAccountName, or the first outside metadata."""
    paths = [field.path for field in change.fields if field.path[0] != "metadata"]
    of_account = (path for path in paths if "serviceAccountName" in path)
    return next(of_account, paths[0] if paths else ())


def _needs(
    changes: Sequence[ChangedObject], scrapes: ScrapePath, of_all_workloads: bool
) -> Iterator[_Need]:
    """Yields the accounts to check: all that scraping uses, or only those a workload swapped."""
    before, after = scrapes.before.side.inventory, scrapes.after.side.inventory
    running = {
        change.ref: change
        for change in changes
        if change.ref.kind in kinds.WORKLOADS and change.outlined_group is None
    }
    if of_all_workloads:
        for resource in after.of_kind(*kinds.WORKLOADS):
            running.setdefault(resource.ref, ChangedObject(before.get(resource.ref), resource))
    for workload in running.values():
        if not (workload.before and workload.after) or scrapes.role(workload) is not Role.WORKLOAD:
            continue
        accounts = workloads.account(workload.before), workloads.account(workload.after)
        if not of_all_workloads and accounts[0] == accounts[1]:
            continue
        if scrape_path.monitoring_containers(workload.before):
            reason = f"{workload.ref} may need a right that it no longer has"
            yield _Need(*accounts, lambda _: True, reason, workload)
        else:
            reason = f"{workload.ref} may no longer review the token that a scraper sends"
            has_token = any(target.job.credentials for _, target in scrapes.target_pairs(workload))
            yield _Need(
                *accounts, _is_token_review if has_token else lambda _: False, reason, workload
            )
    if of_all_workloads:
        yield from _needs_of_scrapers(scrapes)


def _needs_of_scrapers(scrapes: ScrapePath) -> Iterator[_Need]:
    """Yields the accounts that may be an unseen server's, or whose token a monitor may send."""
    before, after = scrapes.before.side, scrapes.after.side
    accounts = {server.service_account for server in before.analysis.prediction.servers}
    bindings = map(rbac.binding, before.inventory.of_kind(*_BINDINGS))
    jobs = (target.job.credentials for target in (*after.targets, *after.unlisted))
    sends_a_token = any(job.keys() & {"authorization", "bearerTokenSecret"} for job in jobs)
    for subject in sorted({subject for binding in bindings for subject in binding.subjects}):
        if not accounts and "prometheus" in subject.name:
            reason = "the Prometheus that it seems to be for is not in the input"
            yield _Need(subject, subject, lambda _: True, reason)
        elif sends_a_token and subject not in accounts:
            reason = f"a monitor may send the token of {subject}, which may no longer read metrics"
            yield _Need(subject, subject, lambda right: "/metrics" in right.resource, reason)


def _is_token_review(right: _Right) -> bool:
    return right.resource in _TOKEN_REVIEW_RESOURCES


class _Grants:
    """The rights of each account on one side. The bindings are indexed on first use."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._bindings: dict[Ref, list[Resource]] | None = None

    def of(self, account: Ref) -> Iterator[tuple[_Right, tuple[Ref, ...]]]:
        """Yields each right with the role and the binding that give it."""
        if self._bindings is None:
            self._bindings = {}
            for binding in self._inventory.of_kind(*_BINDINGS):
                for subject in rbac.binding(binding).subjects:
                    self._bindings.setdefault(subject, []).append(binding)
        for binding in self._bindings.get(account, ()):
            namespace, role_ref = binding.ref.namespace, rbac.binding(binding).role
            if (role := self._inventory.get(role_ref)) is None:
                yield _Right(namespace, "", role_ref.name, ""), (binding.ref,)
                continue
            for part in self._with_aggregated(role):
                for rule in rbac.role(part).rules:
                    resources = (*rule.resources, *rule.non_resource_urls)
                    for right in product(rule.api_groups or [""], resources, rule.verbs):
                        yield _Right(namespace, *right), (part.ref, role_ref, binding.ref)

    def _with_aggregated(self, role: Resource) -> list[Resource]:
        """Returns a role and the ClusterRoles that its aggregationRule selects."""
        wanted = rbac.role(role).aggregates
        others = self._inventory.of_kind("ClusterRole") if wanted else ()
        return [
            role,
            *(
                other
                for other in others
                if any(selectors.matches(selector, other.labels) for selector in wanted)
            ),
        ]
