"""Which rule each rule becomes in a change, and what the new version no longer reads or records."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scrapeplan.rules import following, matching
from scrapeplan.rules.groups import Rule
from scrapeplan.rules.loading import Loading
from scrapeplan.rules.scrapes import Scope
from scrapeplan.rules.selectors import NAME, Selector

# Rules may share a name, as a warning and its critical twin do. They are paired by each of these
# in turn. The flag tells whether a server loads the rule.
_LIKENESSES: Sequence[Callable[[Rule, bool], Hashable]] = (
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

    rule: Rule
    before: Selector
    after: Selector


class Versions:
    def __init__(self, before: Loading, after: Loading) -> None:
        self._before, self._after = before, after
        # A rule that was deleted is not in here.
        self.successors = dict(_paired(before, after))
        self._predecessors = {new: old for old, new in self.successors.items()}

    def former_scope(self, rule: Rule, now: Scope) -> Scope:
        """Returns the servers whose series the rule saw, though it was in another object."""
        return self._before.scopes.get(self._predecessors.get(rule, rule).resource.ref, now)

    def recorders(self, was: Scope, now: Scope, selector: Selector) -> list[Rule]:
        """Returns the selector's recording rules, or none if an edit has put them out of reach."""
        found = self._after.recorders(selector, now)
        if any(_may_record(each, selector, now) for each in found):
            return found
        former = self._before.recorders(selector, was) if found else []
        return [] if any(_may_record(each, selector, was) for each in former) else found

    def rewrites(self, selector: Selector) -> Iterator[Rewrite]:
        """The selector may have more matchers, from a rule that reads the rewritten one."""
        for rule, before, after in self._rewrites.get(selector.metric, ()):
            if {*after.matchers} <= {*selector.matchers}:
                more = (each for each in selector.matchers if each not in after.matchers)
                yield Rewrite(rule, before.narrowed(more), selector)

    @cached_property
    def _rewrites(self) -> dict[str, list[Rewrite]]:
        found = defaultdict[str, list[Rewrite]](list)
        for old, _ in self._before.loaded:
            new = self.successors.get(old)
            if new and new.text == old.text and new.expression != old.expression:
                for was, now in zip(old.expression.uses, new.expression.uses, strict=True):
                    found[now.selector.metric].append(Rewrite(old, was.selector, now.selector))
        return found


def _paired(before: Loading, after: Loading) -> Iterator[tuple[Rule, Rule]]:
    olds, news = list(before.rules), list(after.rules)
    for likeness in _LIKENESSES:
        free = defaultdict[Hashable, list[Rule]](list)
        for new in reversed(news):
            free[new.kind, new.name, likeness(new, new.resource.ref in after.scopes)].append(new)
        pairs = {
            old: alike.pop()
            for old in olds
            if (alike := free[old.kind, old.name, likeness(old, old.resource.ref in before.scopes)])
        }
        yield from pairs.items()
        taken = set(pairs.values())
        olds, news = [e for e in olds if e not in pairs], [e for e in news if e not in taken]


def _may_record(rule: Rule, selector: Selector, scope: Scope) -> bool:
    """Returns whether the rule's results can have the labels that the selector needs."""
    expression = rule.expression
    given = {NAME, *rule.labels, *(matching.EXTERNAL_LABELS if scope is None else ())}
    needed = (e.label for e in selector.matchers if e.label not in given and not e.accepts(""))
    if not all(map(expression.may_give, needed)):
        return False
    empty = [each.is_contradictory for each in following.inputs_of(rule, selector)]
    return expression.result(empty) != "empty"
