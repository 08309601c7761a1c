"""Seeded sets of an Alertmanager, its Secret, AlertmanagerConfigs and alerts.

Each set has a namespace of its own, and shares two namespaces of teams with all the others.
"""

import base64
import gzip
import json
import random
from collections import Counter
from dataclasses import dataclass, field

import yaml

from sandbox import tools
from tests.builders import manifest, namespace

# As text, "shop-eu/" sorts before "shop/".
TEAMS = [namespace("shop", {"tier": "front"}), namespace("shop-eu", {"tier": "back"})]
VALUES = {
    "severity": ["page", "ticket", "info", ""],
    "team": ["cart", "cart-db", "a,b", 'say "hi"', "c:\\d", ""],
    "tier": ["1", "yes", "1.10", ""],
}
REGEXES = ["page|ticket", "cart.*", ".+", ".*", "", "(?i)PAGE", "cart", r"\d(\.\d+)?", "[^p].*"]
# The ways to hold a base that the operator reads.
READ = ("stringData", "data", "configSecret")
RECEIVERS = ["null", "pager", "chat", "mail"]
ALWAYS = [{"times": [{"start_time": "00:00", "end_time": "24:00"}]}]


def _child(data, **fields):
    data["route"].setdefault("routes", []).append(fields)


FILE_FAULTS = {
    "undefined receiver": lambda file: _child(file, receiver="nobody"),
    "receiver twice": lambda file: file["receivers"].append({"name": "pager"}),
    "receiver without name": lambda file: file["receivers"].append({"name": None}),
    "misspelt integration": lambda file: file["receivers"][0].update(webhook_config=[]),
    "no route": lambda file: file.pop("route"),
    "root without receiver": lambda file: file["route"].pop("receiver"),
    "root with matchers": lambda file: file["route"].update(matchers=["a=b"]),
    "root with continue": lambda file: file["route"].update({"continue": True}),
    "root with interval": lambda file: file["route"].update(mute_time_intervals=["night"]),
    "quoted continue": lambda file: _child(file, **{"continue": "true"}),
    "misspelt field": lambda file: _child(file, matcher=["a=b"]),
    "matchers as mapping": lambda file: _child(file, matchers=[{"name": "a", "value": "b"}]),
    "malformed matcher": lambda file: _child(file, matchers=['a="b']),
    "bad regex": lambda file: _child(file, match_re={"a": "(?=b)"}),
    "bad label": lambda file: _child(file, match={"a.b": "c"}),
    "undefined interval": lambda file: _child(file, active_time_intervals=["day"]),
    "interval twice": lambda file: file.update(mute_time_intervals=file["time_intervals"]),
    "grouped twice": lambda file: _child(file, group_by=["a", "..."]),
    "bad duration": lambda file: _child(file, group_wait="5"),
    "zero duration": lambda file: _child(file, repeat_interval="0s"),
    "bad inhibit regex": lambda file: file["inhibit_rules"].append({"source_matchers": ["a=~*"]}),
    # The next two are faults only where the operator has to load the file.
    "dotted label": lambda file: _child(file, matchers=["app.kind!=x"], receiver="mail"),
    "quoted label": lambda file: _child(file, matchers=['"team"="cart"'], receiver="mail"),
}
CONFIG_FAULTS = {
    "undefined receiver": lambda spec: _child(spec, receiver="nobody"),
    "top without receiver": lambda spec: spec["route"].pop("receiver"),
    "field of the file": lambda spec: _child(spec, match={"a": "b"}),
    "number as value": lambda spec: _child(spec, matchers=[{"name": "a", "value": 1}]),
    "bad matchType": lambda spec: _child(spec, matchers=[{"name": "a", "matchType": "=="}]),
    "undefined interval": lambda spec: _child(spec, muteTimeIntervals=["day"]),
    "grouped twice": lambda spec: _child(spec, groupBy=["a", "a"]),
    "bad regex": lambda spec: _child(spec, matchers=[{"name": "a", "value": "(", "regex": True}]),
    "bad duration": lambda spec: _child(spec, groupWait="5"),
    # These three look like faults, and are none.
    "zero duration": lambda spec: _child(spec, repeatInterval="0s"),
    "other case": lambda spec: _child(spec, Receiver="mail"),
    "dotted label": lambda spec: _child(spec, matchers=[{"name": "app.kind", "value": ""}]),
}


@dataclass
class Case:
    name: str
    objects: list = field(default_factory=list)
    # Objects that the cluster lacks, and that the base of a comparison has.
    deleted: list = field(default_factory=list)
    alerts: list = field(default_factory=list)


class Generator:
    """`drawn` counts each choice that it has made, and has a 0 for each that it has not."""

    def __init__(self, seed, webhook_url):
        self.chance, self.url, self.drawn = random.Random(seed), webhook_url, Counter()

    def pick(self, topic, *options):
        self.drawn.update({f"{topic}: {option}": 0 for option in options})
        choice = self.chance.choice(options)
        self.drawn[f"{topic}: {choice}"] += 1
        return choice

    def next_fault(self, topic, faults):
        """Returns the fault that was used least, so that each has its turn."""
        self.drawn.update({f"{topic}: {name}": 0 for name in faults})
        name = min(faults, key=lambda name: self.drawn[f"{topic}: {name}"])
        self.drawn[f"{topic}: {name}"] += 1
        return faults[name]

    def some(self, make, most):
        return [make() for _ in range(self.chance.randint(0, most))]

    def case(self, number):
        home = f"alerting-{number}"
        case = Case(home, [namespace(home, {"tier": "front"})])
        self.values = VALUES | {"namespace": ["shop", "shop-eu", home, ""]}
        spec = {"version": f"v{tools.ALERTMANAGER}", "replicas": 0} | self.selection(home)
        spec |= self.base(case)
        for i in range(self.chance.randint(1, 4)):
            where = self.chance.choice(["shop", "shop-eu", home])
            labels = {"set": home} if self.chance.random() < 0.85 else {"other": home}
            case.objects.append(self.config(case, f"{'ba'[i % 2]}{i}-{number}", where, labels))
        case.objects.append(
            manifest("monitoring.coreos.com/v1", "Alertmanager", "main", home, spec=spec)
        )
        for i in range(10):
            labels = {label: self.chance.choice(values) for label, values in self.values.items()}
            case.alerts.append({"alertname": f"A{i}"} | {k: v for k, v in labels.items() if v})
        return case

    def selection(self, home):
        in_set = {"matchLabels": {"set": home}}
        not_front = {
            "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["front"]}]
        }
        options = {
            "none": (None, {}),
            "own namespace": (in_set, None),
            "all of own namespace": ({}, None),
            "all namespaces": (in_set, {}),
            "labelled namespaces": (in_set, {"matchLabels": {"tier": "front"}}),
            "other namespaces": (in_set, not_front),
        }
        selector, namespaces = options[self.pick("selectors", *options, "all namespaces")]
        strategy = self.pick(
            "strategy", None, "None", "OnNamespace", "OnNamespaceExceptForAlertmanagerNamespace"
        )
        spec = {
            "alertmanagerConfigSelector": selector,
            "alertmanagerConfigNamespaceSelector": namespaces,
            "alertmanagerConfigMatcherStrategy": strategy and {"type": strategy},
        }
        return {name: value for name, value in spec.items() if value is not None}

    def base(self, case):
        """Adds the base's object to the case, and returns the fields that name it."""
        home = case.name
        how = self.pick(
            "base",
            *READ * 12,
            *["global"] * 9,
            *("deleted", "other key", "gzipped", "emptied", "global deleted", "not YAML"),
        )
        if how.startswith("global"):
            config = self.config(case, "global", home, {"set": home}, is_root=True)
            (case.deleted if how == "global deleted" else case.objects).append(config)
            return {"alertmanagerConfiguration": {"name": "global"}}
        text, name = (
            self.file(is_read=how in READ),
            "routes" if how == "configSecret" else "alertmanager-main",
        )
        whole = {"stringData": {"alertmanager.yaml": text}}
        content = {
            "data": {"data": {"alertmanager.yaml": _base64(text.encode())}},
            "other key": {"stringData": {"alertmanager.yml": text}},
            "gzipped": {
                "data": {"alertmanager.yaml.gz": _base64(gzip.compress(text.encode(), mtime=0))}
            },
            "emptied": {"data": {"alertmanager.yaml": ""}},
            "not YAML": {"stringData": {"alertmanager.yaml": text + "route: {receiver: chat}\n"}},
        }
        if how in ("deleted", "emptied"):
            case.deleted.append(manifest("v1", "Secret", name, home, **whole))
        if how != "deleted":
            case.objects.append(manifest("v1", "Secret", name, home, **content.get(how, whole)))
        return {"configSecret": name} if how == "configSecret" else {}

    def file(self, is_read):
        hooks = {"webhook_configs": [{"url": self.url}]}
        file = {
            "route": {"receiver": self.chance.choice(RECEIVERS), "routes": self.file_routes(3)},
            "receivers": [{"name": name} | (hooks if name != "null" else {}) for name in RECEIVERS],
            "inhibit_rules": self.some(self.file_inhibit_rule, 2),
            "time_intervals": [{"name": "night", "time_intervals": ALWAYS}],
        }
        if is_read and self.chance.random() < 0.12:
            self.next_fault("file", FILE_FAULTS)(file)
        # People leave such values unquoted, and Alertmanager reads them as they are written.
        text = yaml.safe_dump(json.loads(json.dumps(file)))
        for word in ("1", "yes", "1.10"):
            text = text.replace(f"'{word}'", word)
        return text.replace("continue: true", f"continue: {self.pick('true', 'true', 'yes')}")

    def file_routes(self, depth):
        def route():
            fields = self.file_matchers() | self.route_fields(
                "mute_time_intervals", "active_time_intervals"
            )
            return fields | {"routes": self.file_routes(depth - 1)}

        return self.some(route, depth + 1) if depth else []

    def route_fields(self, *interval_fields):
        fields = {}
        if self.pick("receiver", "own", "own", "inherited") == "own":
            fields["receiver"] = self.chance.choice(RECEIVERS)
        if self.pick("continue", False, False, True):
            fields["continue"] = True
        if interval_fields and self.chance.random() < 0.1:
            fields[self.pick("interval", *interval_fields)] = ["night"]
        return fields

    def matcher(self, *operators):
        label, operator = self.chance.choice(list(self.values)), self.pick("operator", *operators)
        return (
            label,
            operator,
            self.chance.choice(REGEXES if "~" in operator else self.values[label]),
        )

    def file_matchers(self, prefix=""):
        syntax = self.pick("syntax", "matchers", "matchers", "match", "match_re", "mixed", "none")
        fields = {}
        if syntax in ("match", "mixed"):
            fields["match"] = dict([self.matcher("=")[::2]])
        if syntax in ("match_re", "mixed"):
            label, _, regex = self.matcher("=~")
            fields["match_re"] = {label: regex}
        if syntax in ("matchers", "mixed"):
            texts = [self.matcher_text() for _ in range(self.chance.choice([1, 1, 2]))]
            form = self.pick("list", "items", "commas", "braces")
            joined = {"commas": ",".join(texts), "braces": "{" + ", ".join(texts) + ", }"}
            fields["matchers"] = [joined[form]] if form in joined else texts
        return {prefix + name: value for name, value in fields.items()}

    def matcher_text(self):
        label, operator, value = self.matcher("=", "!=", "=~", "!~")
        form = self.pick("value", "quoted", "spaced", "bare")
        if form == "bare" and not set(value) & set(',"'):
            return f"{label}{operator}{value}"
        return (" " if form == "spaced" else "").join([label, operator, json.dumps(value)])

    def equal(self):
        return self.chance.sample([*self.values, "absent"], self.pick("equal", 0, 1, 2, 3))

    def file_inhibit_rule(self):
        return (
            self.file_matchers("source_") | self.file_matchers("target_") | {"equal": self.equal()}
        )

    def config(self, case, name, where, labels, is_root=False):
        # The sandbox has no conversion webhook, so v1beta1 gets only the fields of both versions.
        version = self.pick("version", "v1alpha1", "v1alpha1", "v1beta1")
        is_alpha = version == "v1alpha1"

        def matchers():
            return self.some(lambda: self.config_matcher(is_alpha), 2)

        def route(depth):
            intervals = ("muteTimeIntervals", "activeTimeIntervals") if is_alpha else ()
            children = self.some(lambda: route(depth - 1), 2) if depth else []
            return self.route_fields(*intervals) | {"matchers": matchers(), "routes": children}

        top = route(2) | {"receiver": self.chance.choice(RECEIVERS)}
        if is_root and self.pick("global route", *["plain"] * 7, "any") == "plain":
            top = {"receiver": top["receiver"], "routes": top["routes"]}
        hooks = {"webhookConfigs": [self.webhook(case, name, where)]}
        spec = {
            "route": top,
            "receivers": [{"name": name} | (hooks if name != "null" else {}) for name in RECEIVERS],
            "inhibitRules": self.some(
                lambda: {
                    "sourceMatch": matchers(),
                    "targetMatch": matchers(),
                    "equal": self.equal(),
                },
                1,
            ),
        }
        if is_alpha:
            spec["muteTimeIntervals"] = [
                {"name": "night", "timeIntervals": [{"weekdays": ["monday"]}]}
            ]
        if is_alpha and self.chance.random() < (0.1 if is_root else 0.18):
            self.next_fault("config", CONFIG_FAULTS)(spec)
        elif self.pick("route", *["given"] * 12, "absent") == "absent":
            del spec["route"]
        api_version = f"monitoring.coreos.com/{version}"
        return manifest(api_version, "AlertmanagerConfig", name, where, labels, spec=spec)

    def config_matcher(self, is_alpha):
        label, operator, value = self.matcher("=", "!=", "=~", "!~")
        matcher = {"name": label, "value": value}
        if operator[0] == "!" or self.pick("matchType", "given", "absent") == "given":
            return matcher | {"matchType": operator}
        return matcher | ({"regex": operator == "=~"} if is_alpha else {})

    def webhook(self, case, name, where):
        how = self.pick("url", *["inline"] * 14, *["Secret"] * 4, "deleted Secret", "missing key")
        if how == "inline":
            return {"url": self.url}
        key = "other" if how == "missing key" else "url"
        secret = manifest("v1", "Secret", name, where, stringData={key: self.url})
        (case.deleted if how == "deleted Secret" else case.objects).append(secret)
        return {"urlSecret": {"name": name, "key": "url"}}


def _base64(content):
    return base64.b64encode(content).decode()
