"""Relabelling as `relabel.Process` does it, on labels of which only some values are known.

That is the case for every series, since no manifest says what an exporter gives, and for a
target that cannot be listed, such as the kubelet.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cache

from scrapeplan.parsing import regexes
from scrapeplan.rules import patterns
from scrapeplan.rules.selectors import Matcher
from scrapeplan.targets.prometheus import relabel, versions
from scrapeplan.targets.prometheus.relabel import FILTERS, Rule

LABEL_FILTERS = ("labeldrop", "labelkeep")


class Unknown(Enum):
    """Where a value that is not known comes from."""

    EXPORTER = "the exporter gives it, or nothing does"
    TARGET = "the target has it, as a pod has a name"
    RELABELING = "a relabeling makes it from unknown values"


Value = str | Unknown

_matches: Callable[[str], Callable[[str], object]] = cache(regexes.matcher)


class PartialLabels:
    """A label that is absent has the value ""."""

    def __init__(
        self,
        values: Mapping[str, Value],
        others: Callable[[str], Value],
        assumed: Sequence[Matcher] = (),
    ) -> None:
        """`others` gives each label that is not in `values`. `assumed` holds for unknown ones."""
        self.values = dict(values)
        # The rule that last wrote or removed each label.
        self.changed_by: dict[str, Rule] = {}
        # The filters that drop it or not, by values that are unknown.
        self.undecided: list[Rule] = []
        self._others, self._assumed = others, assumed
        # These rules act on names, so they are applied to a label when it is first asked for.
        self._on_names: list[Rule] = []

    def get(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self._others(name)
            for rule in self._on_names:
                self._by_name(rule, name)
        return self.values[name]

    def run(self, rules: Iterable[Rule]) -> Rule | None:
        """Relabels in place. Returns the rule that certainly drops the whole, if one does."""
        for rule in rules:
            if rule.action in FILTERS:
                is_matched = self._is_matched(rule)
                if is_matched is rule.action.startswith("drop"):
                    return rule
                self.undecided += [rule] if is_matched is None else []
            elif rule.action == "labelmap" or rule.action in LABEL_FILTERS:
                self._on_all_names(rule)
            else:
                self._write(rule)
        return None

    def _on_all_names(self, rule: Rule) -> None:
        known = {name: value for name, value in self.values.items() if isinstance(value, str)}
        for name in list(self.values):
            self._by_name(rule, name)
        self._on_names.append(rule)
        if rule.action == "labelmap":
            self._apply(rule, {name: value for name, value in known.items() if value})

    def _by_name(self, rule: Rule, name: str) -> None:
        if rule.action in LABEL_FILTERS:
            if removes(rule, name) and self.values[name] != "":
                self._set(name, "", rule)
            return
        # A labelmap could overwrite any label, but only one from `exported_*` is likely to.
        is_free = self.values[name] == "" or patterns.prefix(rule.regex).startswith("exported_")
        if is_free and patterns.may_expand_to(rule.replacement, name):
            self._set(name, Unknown.RELABELING, rule)

    def _write(self, rule: Rule) -> None:
        sources = {name: self.get(name) for name in rule.source_labels}
        known = {name: value for name, value in sources.items() if isinstance(value, str)}
        is_fixed = rule.action == "replace" and "$" not in rule.replacement
        is_matched = self._is_matched(rule) if rule.action == "replace" else True
        if is_matched is False:
            return
        if "$" in rule.target_label:
            if len(known) == len(sources):
                self._apply(rule, known)
        elif is_fixed and is_matched:
            self._set(rule.target_label, rule.replacement, rule)
        elif len(known) == len(sources):
            self._apply(rule, known | {rule.target_label: ""})
        else:
            is_copy = is_matched and set(sources.values()) == {Unknown.TARGET}
            self._set(rule.target_label, Unknown.TARGET if is_copy else Unknown.RELABELING, rule)

    def _apply(self, rule: Rule, known: dict[str, str]) -> None:
        """Runs the real rule on values that are all known."""
        before = known | {name: self.get(name) for name in rule.source_labels}
        after = {name: value for name, value in before.items() if isinstance(value, str) and value}
        relabel.program([rule], versions.CURRENT)(after)
        for name in known.keys() | after.keys():
            if name == rule.target_label or after.get(name, "") != before.get(name, ""):
                self._set(name, after.get(name, ""), rule)

    def _set(self, name: str, value: Value, rule: Rule) -> None:
        self.values[name], self.changed_by[name] = value, rule

    def _is_matched(self, rule: Rule) -> bool | None:
        """Returns None if that depends on what is unknown."""
        values = [self.get(name) for name in rule.source_labels]
        known = [each for each in values if isinstance(each, str)]
        if rule.action.endswith("equal"):
            other = self.get(rule.target_label)
            is_known = len(known) == len(values) and isinstance(other, str)
            return rule.separator.join(known) == other if is_known else None
        if len(known) == len(values):
            return bool(_matches(rule.regex)(rule.separator.join(known)))
        if rule.regex in ("(.*)", ".*"):
            return True
        choices = patterns.by_source(rule.regex, rule.separator, len(values))
        if choices is None:
            return None
        results = [set(map(self._fits, rule.source_labels, parts)) for parts in choices]
        if {True} in results:
            return True
        return False if all(False in each for each in results) else None

    def _fits(self, name: str, regex: str) -> bool | None:
        value = self.get(name)
        if isinstance(value, str):
            return bool(_matches(regex)(value))
        if patterns.alternatives(regex) == (".*",):
            return True
        assumed = [each for each in self._assumed if each.label == name]
        if patterns.alternatives(regex) == (".+",) and not all(m.accepts("") for m in assumed):
            return True
        for matcher in assumed:
            if (choices := matcher.choices) is not None:
                found = {bool(_matches(regex)(each)) for each in choices}
                return found.pop() if len(found) == 1 else None
            if matcher.operator == "=~" and patterns.covers(regex, matcher.value):
                return True
            if matcher.operator == "=~" and patterns.are_disjoint(regex, matcher.value):
                return False
            if matcher.operator == "!~" and patterns.covers(matcher.value, regex):
                return False
        texts = regexes.literals(regex)
        is_refused = texts and not any(all(m.accepts(text) for m in assumed) for text in texts)
        return False if is_refused else None


def removes(rule: Rule, label: str) -> bool:
    """Returns whether the rule is a `labeldrop` or `labelkeep` that removes this label."""
    is_drop = rule.action == "labeldrop"
    return rule.action in LABEL_FILTERS and bool(_matches(rule.regex)(label)) == is_drop
