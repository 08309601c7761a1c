"""Takes an alert from the servers that evaluate it to the routes of their Alertmanagers."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Ref
from scrapeplan.rules.alerting import alert_labels, senders
from scrapeplan.rules.alerting.label_sets import LabelSet, Relabelled, relabelled
from scrapeplan.rules.alerting.senders import Destination, Sender
from scrapeplan.rules.alertmanager import merging
from scrapeplan.rules.alertmanager.records import Problem
from scrapeplan.rules.alertmanager.routing import AlertLabels, Router, Routing
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.loading.groups import PromqlRule

# An expression that always has a result, such as `vector(1)` or `vector(1) > 0`.
_ALWAYS_FIRING = re.compile(
    r"[\s(]*(vector\s*\(\s*)?[\d.]+[\s)]*|\s*vector\s*\(\s*1\s*\)\s*(>\s*0|[=>]=\s*1)\s*"
)
_NO_SERVER = Sender({}, (), (Destination(reason="the input has no Prometheus", is_unknown=True),))

# An alert as a server sends it to one of its destinations.
_Outgoing = tuple[Ref | None, Destination, Relabelled]


class Sent(NamedTuple):
    """One alert on its way from one server to one destination."""

    server: Ref | None
    destination: Destination
    alert: Relabelled
    # None if no Alertmanager of the input gets the alert.
    routing: Routing | None

    @property
    def key(self) -> Hashable:
        """Equal for two alerts that take the same way, whatever their labels."""
        routing, (_, is_dropped, undecided) = self.routing, self.alert
        # A Router keeps the deliveries that it has found, so their identity tells them apart.
        routes = routing and (id(routing.deliveries), routing.gaps, routing.notifies)
        inhibit_rule = routing and routing.inhibition and id(routing.inhibition.rule)
        return self.server, id(self.destination), is_dropped, undecided, routes, inhibit_rule

    @property
    def why_not_notified(self) -> str:
        """Returns why nobody is told of the alert, or may be, as a clause."""
        routing = self.routing
        if self.alert.is_dropped or self.alert.undecided:
            return f"alertRelabelings of {self.server} {'may ' * bool(routing)}drop the alert"
        if routing is None:
            return self.destination.reason
        if inhibition := routing.inhibition:
            verb = "inhibits" if inhibition.answer == "yes" else "may inhibit"
            return f"{inhibition.source.get('alertname')}, which always fires, {verb} the alert"
        if routing.gaps:
            return routing.gaps[0].reason
        if routing.notifies == "no":
            name = routing.deliveries[-1].receiver.name
            return f'the alert ends at the receiver "{name}", which notifies nobody'
        if any(delivery.routes[-1].muted_times for delivery in routing.deliveries):
            return "a time interval may mute the alert's route"
        return "the alert's route depends on labels that only the samples have"


class Alerting:
    """The servers of one inventory, with the Alertmanagers that they find."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.loading = evaluation, evaluation.loading_with_slos
        inventory, cluster = evaluation.inventory, evaluation.prediction.cluster
        self.senders = {
            server.ref: senders.of(server, cluster) for server in inventory.of_kind(*kinds.RULERS)
        }
        self.destinations = [
            destination for sender in self.senders.values() for destination in sender.destinations
        ]
        found = {destination.alertmanager for destination in self.destinations}
        self.configurations = {
            alertmanager.ref: merging.configuration_of(alertmanager, inventory)
            for alertmanager in inventory.of_kind("Alertmanager")
            if alertmanager.ref in found
        }

    @cached_property
    def alerts(self) -> list[PromqlRule]:
        """The alerting rules that some server loads."""
        return [rule for rule, _ in self.loading.loaded if rule.kind == "alert"]

    @cached_property
    def always_firing(self) -> list[PromqlRule]:
        """The alerting rules that fire at all times, as Watchdog does."""
        return [rule for rule in self.alerts if _ALWAYS_FIRING.fullmatch(rule.text)]

    @cached_property
    def matched_labels(self) -> frozenset[str]:
        """The labels that a route, an inhibit rule or an alert relabeling reads."""
        labels = set[str]()
        for destination in self.destinations:
            labels.update(*(rule.source_labels for rule in destination.alert_relabelings))
        for configuration in self.configurations.values():
            matchers = [
                matcher for route in configuration.all_routes() for matcher in route.matchers
            ]
            for rule in configuration.inhibit_rules:
                matchers += (*rule.source_matchers, *rule.target_matchers)
                labels.update(rule.equal)
            labels.update(matcher.label for matcher in matchers)
        return frozenset(labels)

    @cached_property
    def gap(self) -> str | None:
        """Why some alerts cannot be followed to a receiver, as a clause, or None if all can."""
        reasons = [
            destination.reason for destination in self.destinations if destination.is_unknown
        ]
        for configuration in self.configurations.values():
            reasons += (route.gap.reason for route in configuration.all_routes() if route.gap)
        return next(iter(reasons), None)

    @cached_property
    def problems(self) -> list[Problem]:
        """Why the operator skips an AlertmanagerConfig, or does not load a configuration."""
        return [
            problem
            for configuration in self.configurations.values()
            for problem in (*configuration.skipped, configuration.defaulted, configuration.refusal)
            if problem
        ]

    def servers_of(self, rule: PromqlRule) -> list[Ref | None]:
        """Returns the servers that evaluate a rule. None is one that the input does not have."""
        return self.loading.servers[rule.resource.ref]

    def send(self, rule: PromqlRule, result: LabelSet) -> list[Sent]:
        """Returns what becomes of the alert for one result of a rule, at each destination."""
        return self._routed(self._outgoing(rule, result))

    def send_from_all(self, labels: LabelSet) -> list[Sent]:
        """Returns what becomes of an alert that no rule of the input gives, from each server."""
        return self._routed(
            outgoing
            for server, sender in self.senders.items()
            for outgoing in self._outgoing_from(
                server, alert_labels.with_external(labels, sender.external_labels)
            )
        )

    def _routed(self, alerts: Iterable[_Outgoing]) -> list[Sent]:
        """Routes each alert that arrives at an Alertmanager of the input."""
        sent = []
        for server, destination, alert in alerts:
            ref, routing = destination.alertmanager, None
            if ref and not alert.is_dropped:
                routing = self._routers[ref].route(self._as_received(alert.labels))
            sent.append(Sent(server, destination, alert, routing))
        return sent

    def _outgoing(self, rule: PromqlRule, result: LabelSet) -> Iterator[_Outgoing]:
        """Yields the alert as each of the rule's servers sends it to each of its destinations."""
        for server in self.servers_of(rule):
            external = self.senders[server].external_labels if server else {}
            yield from self._outgoing_from(server, alert_labels.of_alert(rule, result, external))

    def _outgoing_from(self, server: Ref | None, labels: LabelSet) -> Iterator[_Outgoing]:
        """Yields the alert for each of a server's destinations, after its `alertRelabelings`."""
        sender = self.senders[server] if server else _NO_SERVER
        labels = labels.without(sender.dropped_labels)
        for destination in sender.destinations:
            rules = destination.alert_relabelings
            yield server, destination, relabelled(labels, rules, self.matched_labels)

    def _as_received(self, labels: LabelSet) -> AlertLabels:
        """Returns the labels that routes read, with None for a value that is not known."""
        values = ((label, labels.get(label)) for label in ("alertname", *self.matched_labels))
        return AlertLabels({name: text if isinstance(text, str) else None for name, text in values})

    @cached_property
    def _routers(self) -> Mapping[Ref, Router]:
        """A router for each Alertmanager, which knows the alerts that it gets at all times."""
        firing = defaultdict[Ref | None, list[AlertLabels]](list)
        for rule in self.always_firing:
            for _, destination, alert in self._outgoing(rule, LabelSet({})):
                if not alert.is_dropped:
                    firing[destination.alertmanager].append(self._as_received(alert.labels))
        return {ref: Router(config, firing[ref]) for ref, config in self.configurations.items()}
