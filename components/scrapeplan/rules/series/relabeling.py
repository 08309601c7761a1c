"""Relabelling as `relabel.Process` does it, on labels of which only some values are known.

That is the case for every series, since no manifest says what an exporter gives, and for a
target that cannot be listed, such as the kubelet.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cache

from scrapeplan.parsing import regexes
from scrapeplan.rules.promql.selectors import Matcher
from scrapeplan.rules.series import partial_regexes
from scrapeplan.targets.prometheus import relabel, versions
from scrapeplan.targets.prometheus.relabel import FILTERS, RelabelRule

LABEL_FILTERS = ("labeldrop", "labelkeep")


class UnknownValue(Enum):
    """Where a value that is not known comes from."""

    EXPORTER = "the exporter gives it, or nothing does"
    TARGET = "the target has it, as a pod has a name"
    RELABELING = "a relabeling makes it from unknown values"


Value = str | UnknownValue

_matcher: Callable[[str], Callable[[str], object]] = cache(regexes.matcher)


class PartialLabels:
    """A label set in which some values are unknown. An absent label has the value ""."""

    def __init__(
        self,
        values: Mapping[str, Value],
        others: Callable[[str], Value],
        assumed: Sequence[Matcher] = (),
    ) -> None:
        """`others` gives the value of a label that is not in `values`.

        The `assumed` matchers are taken to hold for labels whose value is unknown.
        """
        self.values = dict(values)
        # The rule that last wrote or removed each label.
        self.changed_by: dict[str, RelabelRule] = {}
        # The keep and drop rules whose outcome depends on unknown values.
        self.undecided: list[RelabelRule] = []
        self._others, self._assumed = others, assumed
        # These rules act on names, so they are applied to a label when it is first asked for.
        self._name_rules: list[RelabelRule] = []

    def get(self, name: str) -> Value:
        """Returns the label's value after the rules that have run so far."""
        if name not in self.values:
            self.values[name] = self._others(name)
            for rule in self._name_rules:
                self._run_on_name(rule, name)
        return self.values[name]

    def run(self, rules: Iterable[RelabelRule]) -> RelabelRule | None:
        """Relabels in place. Returns the rule that certainly drops the series or target, if any."""
        for rule in rules:
            if rule.action in FILTERS:
                is_matched = self._is_matched(rule)
                if is_matched is rule.action.startswith("drop"):
                    return rule
                if is_matched is None:
                    self.undecided.append(rule)
            elif rule.action == "labelmap" or rule.action in LABEL_FILTERS:
                self._run_on_names(rule)
            else:
                self._write(rule)
        return None

    def _run_on_names(self, rule: RelabelRule) -> None:
        """Runs a `labelmap`, `labeldrop` or `labelkeep` on all labels."""
        known = {name: value for name, value in self.values.items() if isinstance(value, str)}
        for name in list(self.values):
            self._run_on_name(rule, name)
        self._name_rules.append(rule)
        if rule.action == "labelmap":
            self._apply(rule, {name: value for name, value in known.items() if value})

    def _run_on_name(self, rule: RelabelRule, name: str) -> None:
        """Runs a `labelmap`, `labeldrop` or `labelkeep` on one label."""
        if rule.action in LABEL_FILTERS:
            if removes(rule, name) and self.values[name] != "":
                self._set(name, "", rule)
            return
        # A labelmap could overwrite any label, but only one from `exported_*` is likely to.
        is_free = self.values[name] == "" or partial_regexes.prefix(rule.regex).startswith(
            "exported_"
        )
        if is_free and partial_regexes.may_expand_to(rule.replacement, name):
            self._set(name, UnknownValue.RELABELING, rule)

    def _write(self, rule: RelabelRule) -> None:
        """Runs a rule that writes its target label, which may become unknown."""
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
            is_copy = is_matched and set(sources.values()) == {UnknownValue.TARGET}
            self._set(
                rule.target_label, UnknownValue.TARGET if is_copy else UnknownValue.RELABELING, rule
            )

    def _apply(self, rule: RelabelRule, known: dict[str, str]) -> None:
        """Runs the real rule on values that are all known."""
        before = known | {name: self.get(name) for name in rule.source_labels}
        after = {name: value for name, value in before.items() if isinstance(value, str) and value}
        relabel.program([rule], versions.CURRENT)(after)
        for name in known.keys() | after.keys():
            if name == rule.target_label or after.get(name, "") != before.get(name, ""):
                self._set(name, after.get(name, ""), rule)

    def _set(self, name: str, value: Value, rule: RelabelRule) -> None:
        self.values[name], self.changed_by[name] = value, rule

    def _is_matched(self, rule: RelabelRule) -> bool | None:
        """Returns whether the rule matches its source labels, or None if that is unknown."""
        values = [self.get(name) for name in rule.source_labels]
        known = [value for value in values if isinstance(value, str)]
        if rule.action.endswith("equal"):
            other = self.get(rule.target_label)
            is_known = len(known) == len(values) and isinstance(other, str)
            return rule.separator.join(known) == other if is_known else None
        if len(known) == len(values):
            return bool(_matcher(rule.regex)(rule.separator.join(known)))
        if rule.regex in ("(.*)", ".*"):
            return True
        choices = partial_regexes.by_source(rule.regex, rule.separator, len(values))
        if choices is None:
            return None
        results = [set(map(self._label_matches, rule.source_labels, parts)) for parts in choices]
        if {True} in results:
            return True
        return False if all(False in result for result in results) else None

    def _label_matches(self, name: str, regex: str) -> bool | None:
        """Returns whether the label's value matches the regex, or None if that is unknown."""
        value = self.get(name)
        if isinstance(value, str):
            return bool(_matcher(regex)(value))
        if partial_regexes.alternatives(regex) == (".*",):
            return True
        assumed = [other for other in self._assumed if other.label == name]
        if partial_regexes.alternatives(regex) == (".+",) and not all(
            other.accepts("") for other in assumed
        ):
            return True
        for matcher in assumed:
            if (choices := matcher.choices) is not None:
                results = {bool(_matcher(regex)(choice)) for choice in choices}
                return results.pop() if len(results) == 1 else None
            if matcher.operator == "=~" and partial_regexes.covers(regex, matcher.value):
                return True
            if matcher.operator == "=~" and partial_regexes.are_disjoint(regex, matcher.value):
                return False
            if matcher.operator == "!~" and partial_regexes.covers(matcher.value, regex):
                return False
        texts = regexes.literals(regex)
        is_refused = texts and not any(
            all(other.accepts(text) for other in assumed) for text in texts
        )
        return False if is_refused else None


def removes(rule: RelabelRule, label: str) -> bool:
    """Returns whether the rule is a `labeldrop` or `labelkeep` that removes this label."""
    is_drop = rule.action == "labeldrop"
    return rule.action in LABEL_FILTERS and bool(_matcher(rule.regex)(label)) == is_drop
