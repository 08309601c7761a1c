"""Rule groups that load, and that do not. The conformance suite puts each to the real operator."""


def alert(**fields):
    return [{"name": "all", "rules": [{"alert": "A", "expr": "up == 0"} | fields]}]


def record(**fields):
    return [{"name": "all", "rules": [{"record": "a:b", "expr": "up"} | fields]}]


def template(text):
    return alert(annotations={"summary": text})


VALID = {
    "plain": alert(labels={"severity": "page"}, keep_firing_for="5m", **{"for": "1h30m"}),
    "whole-number": record(expr=1),
    "record-with-zero-for": record(**{"for": "0s"}),
    "raw-string": alert(expr=r"up{a=~`b\.c`}"),
    "quoted-regex": alert(expr=r'up{a=~"\\Qb.c\\E"}'),
    "brace-in-regex": alert(expr='up{a=~"/x/{id}"}'),
    "class-in-a-string": alert(expr='label_replace(up, "a", "$1", "b", "(v[0-9]*).*")'),
    "digit-separator": alert(expr="up > 1_000"),
    "duration-as-number": alert(expr="time() - up > 1h"),
    "comment": alert(expr='up # it\'s "up"\n== 0'),
    "comment-in-a-matcher": alert(expr='{"up" # a\n, job= # b\n"c"}'),
    "quoted-names": alert(expr='sum by ("a.b") ({"x.y", "c.d"="e"})'),
    "metric-named-like-a-function": alert(expr="sum by (info) (node_info) + fill"),
    "subquery": alert(expr="max_over_time(rate(up[1m])[5m:1m] offset -1m)"),
    "utf8-label": alert(labels={"a.b": "c"}),
    "pipeline": template('{{ $value | printf "%.2f" }} on {{ $labels.pod }} {{- .Value -}}'),
    "blocks": template('{{ range $i, $e := query "up" }}{{ $e.Value }}{{ else }}-{{ end }}'),
    "chained-else": template("{{ if gt $value 1.5e+3 }}a{{ else if eq 1 -1 }}b{{ end }}"),
    "declared": template('{{ $x := (index $labels "a-b") }}{{ $x }}{{/* }} */}} }}'),
    "record-label-is-no-template": record(labels={"a": "{{ oops"}),
}

# Each with a part of the reason.
INVALID = {
    "unclosed": (alert(expr="sum(up"), "unclosed left parenthesis"),
    "unknown-function": (alert(expr="median(up)"), "unknown function"),
    "wrong-type": (alert(expr="rate(up)"), "expected type matrix"),
    "lone-backslash": (alert(expr=r'up{a=~"b\.c"}'), "unknown escape sequence"),
    "lookahead": (alert(expr='up{a=~"(?!b)"}'), "the regex of"),
    "matches-nothing": (alert(expr='{a=~".*"}'), "non-empty matcher"),
    "metricsql": (alert(expr='up{a="b" or c="d"}'), 'unexpected "or"'),
    "empty-expr": (alert(expr=""), "is not PromQL"),
    "experimental": (alert(expr='sort_by_label(up, "a")'), "experimental"),
    "duration-expression": (alert(expr="rate(up[5m * 2])"), "experimental"),
    "renamed": (alert(expr="holt_winters(up[5m], 0.5, 0.5)"), "renamed"),
    "fraction": (alert(expr=0.5), "no expr that is text"),
    "no-expr": ([{"name": "all", "rules": [{"alert": "A"}]}], "no expr that is text"),
    "for": (alert(**{"for": "1.5m"}), "is not a duration"),
    "empty-for": (alert(**{"for": ""}), "for is empty"),
    "empty-interval": ([{"name": "all", "interval": ""}], "interval is empty"),
    "for-as-number": (alert(**{"for": 5}), "for is not text"),
    "keep-firing": (alert(keep_firing_for=""), "is not a duration"),
    "interval": ([{"name": "all", "interval": "30 s"}], "is not a duration"),
    "same-group": (alert() + alert(), 'two groups are named "all"'),
    "nameless-group": ([{"rules": []}], "a group has no name"),
    "both": (alert(record="a:b"), "both alert and record"),
    "neither": ([{"name": "all", "rules": [{"expr": "up"}]}], "neither alert nor record"),
    "record-for": (record(**{"for": "5m"}), "only an alert may have"),
    "record-annotations": (record(annotations={"a": "b"}), "only an alert may have"),
    "record-braces": (record(record='a{b="c"}'), "is not the name of a metric"),
    "name-label": (alert(labels={"__name__": "a"}), "is not a valid name in labels"),
    "number-label": (alert(labels={"priority": 1}), "is not text"),
    "unclosed-action": (template("{{ $value"), "unclosed action"),
    "one-brace": (template("{{ $value }"), 'bad character|unexpected "}"'),
    "misspelt-variable": (template("{{ $label.pod }}"), 'undefined variable "\\$label"'),
    "helm-function": (template('{{ $value | default "0" }}'), 'function "default" not defined'),
    "no-dollar": (template("{{ labels.pod }}"), 'function "labels" not defined'),
    "dash-in-field": (template("{{ $labels.my-app }}"), "bad character"),
    "no-end": (template("{{ if $value }}a"), "lacks its"),
    "stray-end": (template("a{{ end }}"), "unexpected"),
    "empty-action": (template("{{ }}"), "lacks its value"),
    "out-of-scope": (template("{{ with $x := 1 }}{{ end }}{{ $x }}"), "undefined variable"),
    "template-in-label": (alert(labels={"a": "{{ (len $labels }}"}), "unbalanced"),
}
