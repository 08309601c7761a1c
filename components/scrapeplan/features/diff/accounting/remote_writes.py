"""When an edit to a server's `remoteWrite`, or to its receiver, is unknown after all."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.rules.impact.alerts import RuleComparison
from scrapeplan.rules.impact.losses import ScrapeChange
from scrapeplan.rules.readers.sidecar import Grafana
from scrapeplan.rules.series import relabeling
from scrapeplan.rules.series.remote_write import RemoteWrites

_NOT_FOLLOWED = "where its samples arrive is not worked out"


def doubt(old: Resource | None, new: Resource, before: Side, after: Side) -> str | None:
    """Returns why the effect of the sender's changed or removed writes is unknown, or None."""
    old_rules, new_rules = before.analysis.rules.loading, after.analysis.rules.loading
    if old is None or old.ref not in old_rules.writes.by_sender:
        return _NOT_FOLLOWED
    old_items, new_items = old.spec["remoteWrite"], new.spec.get("remoteWrite", ())
    old_writes, new_writes = old_rules.writes, new_rules.writes
    edited = [w for w in old_writes.by_sender[old.ref] if old_items[w.position] not in new_items]
    edited += [
        w for w in new_writes.by_sender.get(new.ref, ()) if new_items[w.position] not in old_items
    ]
    if any(write.receiver is None or old_writes.leaves_input(write.receiver) for write in edited):
        return _NOT_FOLLOWED
    if new_rules.undecided_writes - old_rules.undecided_writes:
        return "it depends on labels of recorded series that the input does not show"
    if _drops_instance(new_writes, new.ref) and not _drops_instance(old_writes, old.ref):
        return "without `instance`, the series of two targets may collide at the receiver"
    receivers = {chain[-1].receiver for chain in old_writes.chains(old.ref)}
    if new.ref.kind == "PrometheusAgent":
        if not new_writes.chains(new.ref):
            return "its samples no longer arrive anywhere"
        if len(receivers) == 1:
            return None  # An agent answers no query, so all readers are judged at the receiver.
    for receiver in sorted(filter(None, receivers)):
        if reason := doubt_about_receiver(receiver, before, after):
            return reason
    return None


def doubt_about_receiver(server: Ref, before: Side, after: Side) -> str | None:
    """Returns which readers may lose the series that the server got by remote write, or None."""
    writes = before.analysis.rules.loading.writes.by_sender.values()
    is_receiver = any(write.receiver == server for items in writes for write in items)
    names = _harmed_if_they_ask(server, before, after) if is_receiver else []
    return f"{some(names)} may ask {server}, and lose series there" if names else None


def _drops_instance(writes: RemoteWrites, sender: Ref) -> bool:
    rules = (rule for write in writes.by_sender.get(sender, ()) for rule in write.relabelings)
    return any(relabeling.removes(rule, "instance") for rule in rules)


def _harmed_if_they_ask(server: Ref, before: Side, after: Side) -> list[str]:
    """Returns the readers that name no server, and would lose series if they asked this one."""
    scope = frozenset({server})
    asking = [(replace(reader, servers=scope), scope) for reader in _readers_of_any_server(after)]
    if not asking:
        return []
    old, new = before.analysis.rules, after.analysis.rules
    change = ScrapeChange(old.index, new.index, has_server=True, writes=new.loading.writes)
    blindness = RuleComparison(change, old.loading, new.loading, asking).blindness()
    asked = {(reader.object, reader.name) for reader, _ in asking}
    harmed = (*blindness.certain, *blindness.doubtful)
    return [reader.name for reader in harmed if (reader.object, reader.name) in asked]


def _readers_of_any_server(side: Side) -> Iterator[Reader]:
    """Yields the panels, the rules of a ThanosRuler, and the other readers that name no server."""
    yield from (panel for board in Grafana(side.inventory).loaded for panel in board.panels)
    yield from (reader for reader in side.readers if not reader.servers)
    for rule, scope in side.analysis.rules.loading.loaded:
        if scope is None:
            locate = partial(rule.resource.locate, *rule.path)
            yield Reader(rule.name, rule.kind, rule.object, locate, (rule.text,))
