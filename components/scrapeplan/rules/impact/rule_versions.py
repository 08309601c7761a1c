"""Which rule each rule becomes in a change, and what the new version no longer reads or records."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector
from scrapeplan.rules.series import matching, recording_rules
from scrapeplan.rules.series.scrapes import Scope

# Rules may share a name, as the warning and the critical form of an alert do. Old and new rules
# are paired by each of these keys in turn. The flag tells whether a server loads the rule.
_PAIRING_KEYS: Sequence[Callable[[PromqlRule, bool], Hashable]] = (
    lambda rule, is_loaded: (is_loaded, rule.resource.ref, rule.text, *sorted(rule.labels.items())),
    lambda rule, is_loaded: (is_loaded, rule.text, *sorted(rule.labels.items())),
    lambda rule, _: (rule.resource.ref, rule.text, *sorted(rule.labels.items())),
    lambda rule, _: (rule.resource.ref, *sorted(rule.labels.items())),
    lambda rule, _: (rule.resource.ref, rule.text),
    lambda rule, _: rule.resource.ref,
    lambda _, is_loaded: is_loaded,
    lambda *_: None,
)


class Rewrite(NamedTuple):
    """A selector that `enforcedNamespaceLabel` changes, in a rule whose text stays the same."""

    rule: PromqlRule
    before: SeriesSelector
    after: SeriesSelector


class RuleVersions:
    """Pairs each rule before a change with its version after the change."""

    def __init__(self, before: Loading, after: Loading) -> None:
        self._before, self._after = before, after
        # The new version of each old rule. A deleted rule has no entry.
        self.successors = dict(_paired(before, after))
        self.predecessors = {new: old for old, new in self.successors.items()}

    def renamed_alerts(
        self, key_of: Callable[[PromqlRule], Hashable]
    ) -> dict[PromqlRule, PromqlRule]:
        """Pairs each deleted alert with one that is added to its object and has the same key."""
        added = {
            (new.object, new.variant, key_of(new)): new
            for new, _ in self._after.loaded
            if new.kind == "alert" and new not in self.predecessors
        }
        renamed = {}
        for old, _ in self._before.loaded:
            is_deleted = old.kind == "alert" and old not in self.successors
            if is_deleted and (new := added.pop((old.object, old.variant, key_of(old)), None)):
                renamed[old] = new
        return renamed

    def former_scope(self, rule: PromqlRule, new_scope: Scope) -> Scope:
        """Returns the servers whose series the rule saw before the change, even if it has moved."""
        return self._before.scopes.get(self.predecessors.get(rule, rule).resource.ref, new_scope)

    def recorders(
        self, old_scope: Scope, new_scope: Scope, selector: SeriesSelector
    ) -> list[PromqlRule]:
        """Returns the selector's recording rules after the change.

        It returns none if they could give the selector's series before, and no longer can.
        """
        recorders = self._after.recorders(selector, new_scope)
        if any(_may_record(rule, selector, new_scope, self._after) for rule in recorders):
            return recorders
        former = self._before.recorders(selector, old_scope) if recorders else []
        had_series = any(_may_record(rule, selector, old_scope, self._before) for rule in former)
        return [] if had_series else recorders

    def sender_scopes(self, recorder: PromqlRule, new_scope: Scope) -> tuple[Scope, Scope] | None:
        """Returns the servers that evaluate a recording rule, before and after the change.

        It returns None unless the rule's series reach the servers of `new_scope` by remote write.
        """
        if not self._after.is_remote(recorder, new_scope):
            return None
        own = self._after.scopes[recorder.resource.ref]
        return self.former_scope(recorder, own), own

    def may_arrive_unseen(self, old: PromqlRule, new_scope: Scope) -> bool:
        """Returns whether a recording rule's series may still reach the servers of `new_scope`.

        They may if a remote write or remote read leads through something outside the input.
        """
        new = self.successors.get(old)
        own = self._after.scopes.get(new.resource.ref) if new else None
        if not own or not new_scope or self._after.write_chains(own, new_scope):
            return False
        return any(self._after.writes.may_reach(server, new_scope) for server in own)

    def rewrites(self, selector: SeriesSelector) -> Iterator[Rewrite]:
        """Yields each rewrite that gives this selector, with what the selector was before.

        The selector may have more matchers, from a rule that reads the rewritten one.
        """
        for rule, before, after in self._rewrites.get(selector.metric, ()):
            if {*after.matchers} <= {*selector.matchers}:
                more = (matcher for matcher in selector.matchers if matcher not in after.matchers)
                yield Rewrite(rule, before.narrowed(more), selector)

    @cached_property
    def _rewrites(self) -> dict[str, list[Rewrite]]:
        by_metric = defaultdict[str, list[Rewrite]](list)
        for old, _ in self._before.loaded:
            new = self.successors.get(old)
            if new and new.text == old.text and new.expression != old.expression:
                for old_use, new_use in zip(old.expression.uses, new.expression.uses, strict=True):
                    by_metric[new_use.selector.metric].append(
                        Rewrite(old, old_use.selector, new_use.selector)
                    )
        return by_metric


def _paired(before: Loading, after: Loading) -> Iterator[tuple[PromqlRule, PromqlRule]]:
    """Yields each old rule with its new version, which has the same kind and name."""
    olds, news = list(before.rules), list(after.rules)
    for key_of in _PAIRING_KEYS:
        free = defaultdict[Hashable, list[PromqlRule]](list)
        for new in reversed(news):
            key = key_of(new, new.object in after.scopes)
            free[new.kind, new.name, new.variant, key].append(new)
        pairs = {}
        for old in olds:
            alike = free[old.kind, old.name, old.variant, key_of(old, old.object in before.scopes)]
            if alike:
                pairs[old] = alike.pop()
        yield from pairs.items()
        taken = set(pairs.values())
        olds = [old for old in olds if old not in pairs]
        news = [new for new in news if new not in taken]


def _may_record(rule: PromqlRule, selector: SeriesSelector, scope: Scope, loading: Loading) -> bool:
    """Returns whether the rule's results can have the labels that the selector needs."""
    expression = rule.expression
    given = {NAME, *rule.labels, *(matching.EXTERNAL_LABELS if scope is None else ())}
    for chain in loading.write_chains(loading.scopes[rule.resource.ref], scope):
        for write in chain:
            given.update(name for name, _ in write.external_labels)
            given.update(relabeling.target_label for relabeling in write.relabelings)
    needed = (
        matcher.label
        for matcher in selector.matchers
        if matcher.label not in given and not matcher.accepts("")
    )
    if not all(map(expression.may_give, needed)):
        return False
    empty = [source.is_contradictory for source in recording_rules.inputs_of(rule, selector)]
    return expression.result(empty) != "empty"
