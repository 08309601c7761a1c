"""Which servers load each PrometheusRule, as the operator's `PrometheusRuleSelector` decides."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import rulers
from scrapeplan.inventory.operator.rulers import Ruler
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.rules.loading import groups, rejections
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.rejections import Dialect, RuleRejection
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector
from scrapeplan.rules.series import exporters, matching, remote_write
from scrapeplan.rules.series.relabeling import PartialLabels, UnknownValue, Value
from scrapeplan.rules.series.remote_write import NO_WRITES, RemoteWrites, WriteChain
from scrapeplan.rules.series.scrapes import Scope
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.relabel import RelabelRule

_THANOS_UTF8_NAMES, _THANOS_GROUP_LABELS = (0, 38), (0, 39)

# "assumed": the input does not tell whether it is selected.
# "stopped": the server has no replicas, or cannot start.
Status = Literal["loaded", "assumed", "stopped", "not-selected", "rejected"]


class LoadOutcome(NamedTuple):
    """One PrometheusRule under one server. The server is None if it is not in the input."""

    server: Ruler | None
    status: Status
    rejection: RuleRejection | None = None

    @property
    def is_loaded(self) -> bool:
        return self.status in ("loaded", "assumed")


@dataclass(frozen=True)
class Loading:
    """Which servers load which rules."""

    outcomes: Mapping[Ref, Sequence[LoadOutcome]]
    # Every rule, loaded or not, in the order of the objects.
    rules: tuple[PromqlRule, ...]
    # For each PrometheusRule that is loaded: the servers whose series its rules see.
    scopes: Mapping[Ref, Scope]
    writes: RemoteWrites = NO_WRITES

    @cached_property
    def loaded(self) -> list[tuple[PromqlRule, Scope]]:
        """The rules that some server loads, each with the servers whose series it sees."""
        scopes = self.scopes
        return [
            (rule, scopes[rule.resource.ref]) for rule in self.rules if rule.resource.ref in scopes
        ]

    @cached_property
    def servers(self) -> Mapping[Ref, list[Ref | None]]:
        """The servers that load each PrometheusRule. None is one that the input does not have."""
        return {
            ref: [
                outcome.server and outcome.server.ref for outcome in outcomes if outcome.is_loaded
            ]
            for ref, outcomes in self.outcomes.items()
        }

    def recorders(self, selector: SeriesSelector, scope: Scope) -> list[PromqlRule]:
        """Returns the loaded rules that record series which the selector may match."""
        return [
            rule
            for name in sorted(selector.names or ())
            for rule, own in self._recorders.get(name, ())
            if any(_arrives(rule, chain, selector) for chain in self.write_chains(own, scope))
        ]

    def write_chains(self, source: Scope, scope: Scope) -> list[WriteChain]:
        """Returns the chains of remote writes between two scopes. An empty one needs no write."""
        if scope is None or source is None or scope & source:
            return [()]
        chains = (chain for server in sorted(source) for chain in self.writes.chains(server))
        return [chain for chain in chains if chain[-1].receiver in scope]

    def is_remote(self, recorder: PromqlRule, scope: Scope) -> bool:
        """Returns whether a loaded rule runs on none of the scope's servers."""
        return self.write_chains(self.scopes[recorder.resource.ref], scope) != [()]

    @cached_property
    def undecided_writes(self) -> set[RelabelRule]:
        """The write relabelings whose effect on a recorded series that a rule reads is unknown."""
        undecided: set[RelabelRule] = set()
        reads = {
            (use.selector, scope) for rule, scope in self.loaded for use in rule.expression.uses
        }
        for selector, scope in reads:
            for recorder, own in self._recorders.get(selector.metric, ()):
                for chain in filter(None, self.write_chains(own, scope)):
                    labels = _recorded_labels(recorder)
                    remote_write.send(labels, chain, selector)
                    undecided.update(labels.undecided)
                    unknown = (
                        m.label
                        for m in selector.matchers
                        if not isinstance(labels.get(m.label), str)
                    )
                    undecided.update(filter(None, map(labels.changed_by.get, unknown)))
        return {rule._replace(position=None) for rule in undecided}

    def records(self, name: str) -> bool:
        """Returns whether a loaded rule records the metric."""
        return name in self._recorders

    @cached_property
    def _recorders(self) -> Mapping[str, list[tuple[PromqlRule, Scope]]]:
        by_metric = defaultdict[str, list[tuple[PromqlRule, Scope]]](list)
        for rule, scope in self.loaded:
            # A rule may add to a metric that targets give too.
            is_scraped = rule.name in matching.REPORT_SERIES or (
                ":" not in rule.name and exporters.of_metric(rule.name)
            )
            if rule.kind == "record" and not is_scraped:
                by_metric[rule.name].append((rule, scope))
        return by_metric


def _arrives(recorder: PromqlRule, chain: WriteChain, selector: SeriesSelector) -> bool:
    """Returns whether the rule's series may match the selector at the end of the chain."""
    label_value: Callable[[str], object] = recorder.labels.get
    if chain:
        labels = _recorded_labels(recorder)
        if remote_write.send(labels, chain, selector) or labels.get(NAME) != recorder.name:
            return False
        label_value = labels.get
    for matcher in selector.matchers:
        if isinstance(value := label_value(matcher.label), str) and not matcher.accepts(value):
            return False
    return True


def _recorded_labels(recorder: PromqlRule) -> PartialLabels:
    """Returns what is known of the labels of a recording rule's series."""
    expression = recorder.expression

    def from_inputs(label: str) -> Value:
        if not expression.may_give(label):
            return ""
        # A label is known if each selector that hands it on asks for the same one value.
        handing_on = (selector for selector, flow in expression.uses if flow.keeps(label))
        values = {
            next((matcher.value for matcher in selector.on(label) if matcher.operator == "="), None)
            for selector in handing_on
        }
        value = values.pop() if len(values) == 1 and label not in expression.written else None
        return UnknownValue.EXPORTER if value is None else value

    return PartialLabels({**recorder.labels, NAME: recorder.name}, from_inputs)


def predict(inventory: Inventory, has_every_server: bool = False) -> Loading:
    """Returns which servers load each PrometheusRule of the inventory.

    If the input has no Prometheus and may lack one, a server that selects all rules is assumed.
    `has_every_server` turns that assumption off.
    """
    servers = rulers.in_inventory(inventory)
    # The VictoriaMetrics operator converts PrometheusRules, for a VMAlert to load.
    is_listed = "Prometheus" in inventory.listed and not inventory.of_kind("VMAgent", "VMSingle")
    is_whole = has_every_server or is_listed or inventory.of_kind("Prometheus")
    outcomes, scopes = {}, {}
    rules: list[PromqlRule] = []
    for resource in inventory.of_kind("PrometheusRule"):
        by_server = [_outcome(server, resource, inventory) for server in servers]
        if not is_whole and all(outcome.status == "not-selected" for outcome in by_server):
            rejection = rejections.first_fault(resource, Dialect())
            by_server.append(LoadOutcome(None, "rejected" if rejection else "assumed", rejection))
        outcomes[resource.ref] = by_server
        loaders = [outcome.server for outcome in by_server if outcome.is_loaded]
        if loaders:
            scopes[resource.ref] = _scope_of(loaders)
        rules += _with_enforced_namespace(resource, loaders)
    return Loading(outcomes, tuple(rules), scopes, remote_write.in_inventory(inventory))


def watches(server: Ruler, namespace: str, inventory: Inventory) -> bool:
    """Returns whether the server looks for PrometheusRules in this namespace."""
    if server.namespace_selector is None:
        return namespace == server.ref.namespace
    return selectors.matches(server.namespace_selector, inventory.namespace_labels(namespace))


def _outcome(server: Ruler, resource: Resource, inventory: Inventory) -> LoadOutcome:
    """Returns whether the server selects the PrometheusRule, accepts it, and runs."""
    if server.selector is None or not selectors.matches(server.selector, resource.labels):
        return LoadOutcome(server, "not-selected")
    namespace = resource.ref.namespace
    is_unsure = _lacks_namespace(server, namespace, inventory)
    if not is_unsure and not watches(server, namespace, inventory):
        return LoadOutcome(server, "not-selected")
    if rejection := rejections.first_fault(resource, _dialect(server)):
        return LoadOutcome(server, "rejected", rejection)
    if not server.runs:
        return LoadOutcome(server, "stopped")
    return LoadOutcome(server, "assumed" if is_unsure else "loaded")


def _lacks_namespace(server: Ruler, namespace: str, inventory: Inventory) -> bool:
    """Returns whether the selection depends on labels of a Namespace that is not in the input."""
    if inventory.get(Ref("Namespace", "", namespace)):
        return False
    unmet = selectors.unmet(server.namespace_selector or {}, inventory.namespace_labels(namespace))
    return bool(unmet) and all(
        requirement["key"] != "kubernetes.io/metadata.name" for requirement in unmet
    )


def _dialect(server: Ruler) -> Dialect:
    """Returns what the server's version and feature flags allow in a rule."""
    version = versions.parsed(server.version)
    if server.is_thanos:
        return Dialect(version >= _THANOS_UTF8_NAMES, version >= _THANOS_GROUP_LABELS, frozenset())
    return Dialect(version >= versions.THREE, version >= versions.THREE, server.features)


def _scope_of(loaders: Sequence[Ruler | None]) -> Scope:
    """Returns the servers whose series the rules see. A ThanosRuler or unknown server sees all."""
    own = [server.ref for server in loaders if server and not server.is_thanos]
    return frozenset(own) if len(own) == len(loaders) else None


def _with_enforced_namespace(
    resource: Resource, loaders: Sequence[Ruler | None]
) -> Iterator[PromqlRule]:
    """Yields the rules as `Labeler.EnforceNamespaceLabel` leaves them, if all loaders agree."""
    labels = {server.enforced_label(resource.ref) if server else "" for server in loaders}
    label = labels.pop() if len(labels) == 1 else ""
    own = Matcher(label, "=", resource.ref.namespace)
    for rule in groups.rules_of(resource):
        if not label:
            yield rule
            continue
        uses = []
        for use in rule.expression.uses:
            others = [matcher for matcher in use.selector.matchers if matcher[:2] != own[:2]]
            uses.append(use._replace(selector=SeriesSelector(use.selector.metric, (*others, own))))
        expression = rule.expression._replace(uses=tuple(uses))
        yield replace(rule, expression=expression, labels={**rule.labels, label: own.value})
