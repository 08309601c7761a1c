"""Seeded Flux Kustomizations with their files, and seeded values for HelmReleases."""

import json
import random
from typing import NamedTuple

import yaml

from tests.builders import as_yaml, deployment, service, service_monitor

_VARIABLES = {
    "env": ["prod", "Eu-West.1", "a/b/c", "émile", "two words", "two\nlines"],
    "port": ["9102", "0", "1.50", "true", "no", "0x1F", "'80'", '"80"', "null", ""],
    "odd": ["[a, b]", "{a: 1}", "a # b", "${env}", "$$", "a\\tb", "x", "x", "a: b", "it's", "*"],
}
_EXPRESSIONS = [
    *("${env}", "${port}", "${odd}", "${env}-${port}", "$env", "$${env}", "$$", "$$${env}", "$"),
    *("${env:=x}", "${none:=x}", "${none:-a b}", "${none=x}", "${none:=}", "${none:=${env}-x}"),
    *("${none:+x}", "${env:+x}", "${none:?x}", "${port:=80}", "${none:=$$}", "${none:={a}}"),
    *("${env:1}", "${env:0:1}", "${env: -2}", "${env:2:100}", "${env:50}", "${env:a:b}"),
    *("${env^}", "${env^^}", "${env,}", "${env,,}", "${env^,}", "${#env}", "${env/o/0}"),
    *("${env//./-}", "${env/#p/P}", "${env/%d/D}", "${env/%d/}", "${env/r/}", "${env/r/${port}}"),
    *("${env#*-}", "${env##*/}", "${env#*}", "${env%/*}", "${env%%/*}", "${env%.?}"),
    *("${env//\\//_}", "${none}", "${1}:9102"),
]
_UNPARSABLE = [
    *("${__field.labels.pod}", "${}", "${ env }", "${env-x}", "${env:}", "${env/a}", "${env^x}"),
    *("${{ env }}", "${env#}", "${env[0]}", "${#}", "${env", "${none:=x", "${env:${port}x}"),
]
# Each makes Flux's YAML writer quote the text in another way.
_SURROUNDINGS = [
    *("%s", "%s", "%s", "x-%s", "%s: y", "- %s", "it's %s", '"%s"', " %s", "%s # z", "%s\n"),
    *("one\n  %s\ntwo\n", "%s \nx", "tab\t%s", "🔥 %s", '{"title": "%s"}', "word " * 30 + "%s"),
]
_OTHER_FILES = [
    ("README.md", "kind: ${"),
    ("data.json", json.dumps(service("in-json"))),
    ("empty.yaml", ""),
    ("comment.yml", "---\n# Nothing.\n---\n"),
    ("braces.yaml", "{}\n"),
    ("list.yaml", as_yaml({"apiVersion": "v1", "kind": "List", "items": [service("listed")]})),
    (".hidden/dot.yaml", as_yaml(service("hidden"))),
    ("upper.YAML", "a: 1\n"),
]
_STRAY_FILES = [
    ("values.yaml", "replicas: 2\n"),
    ("deep/text.yml", "hello\n"),
    ("items.yaml", "- a\n- b\n"),
    ("invalid.yaml", "a: [\n"),
    ("nameless.yaml", "apiVersion: v1\nkind: ConfigMap\n"),
    ("mixed.yaml", as_yaml(service("mixed"), {"tests": []})),
    ("twice.yaml", as_yaml(service("web"))),
]
_PATCHES = [
    {"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/replicas, value: 3}"},
    {"target": {"kind": "Nothing"}, "patch": "- {op: remove, path: /spec}"},
    {
        "target": {"name": "web"},
        "patch": "kind: X\nmetadata: {name: x, annotations: {a: '${env}'}}",
    },
    {"target": {"kind": "Service"}, "patch": "$patch: delete\nkind: Service\nmetadata: {name: x}"},
    {
        "patch": "apiVersion: v1\nkind: Service\n"
        "metadata: {name: web, namespace: shop, labels: {p: q}}"
    },
    {"target": {"kind": "Deployment"}, "patch": "- {op: remove, path: /spec/absent}"},
]
_IMAGES = [
    {"name": "example/app", "newTag": "2"},
    {"name": "example/app", "newName": "mirror/app", "newTag": "3"},
    {"name": "other", "newName": "else"},
]


class Case(NamedTuple):
    # The Kustomization's spec, whose path is `app`.
    spec: dict
    files: dict[str, str]
    is_strict: bool


def kustomization_case(seed):
    rng = random.Random(seed)

    def sometimes(chance):
        return rng.random() < chance

    files = {
        "app/workload.yaml": as_yaml(deployment(), service()),
        "app/monitor.yml": as_yaml(service_monitor()),
        "app/config/text.yaml": yaml.safe_dump(_config_map(rng), allow_unicode=True),
        "app/sub/kustomization.yaml": "resources: [../../base]\nnamePrefix: sub-\n",
        "app/sub/unlisted.yaml": "not: an object\n",
        "base/kustomization.yaml": "resources: [service.yaml]\n",
        "base/service.yaml": as_yaml(service("base")),
        "extra/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\n"
        "kind: Component\ncommonAnnotations: {extra: '${env:=none}'}\n",
    }
    for name, text in rng.sample(_OTHER_FILES, 2) + rng.sample(_STRAY_FILES, sometimes(0.15)):
        files[f"app/{name}"] = text
    if sometimes(0.03):
        files["base/kustomization.yaml"] += "helmCharts: [{name: chart}]\n"
        files["base/charts/chart/Chart.yaml"] = "apiVersion: v2\nname: chart\nversion: 1.0.0\n"
    if sometimes(0.5):
        name = rng.choice(["kustomization.yaml", "kustomization.yml", "Kustomization"])
        files[f"app/{name}"] = yaml.safe_dump(_kustomization_file(rng))

    variables = {name: rng.choice(values) for name, values in _VARIABLES.items()}
    optional = {
        "targetNamespace": (0.4, "target"),
        "namePrefix": (0.2, "pre-"),
        "nameSuffix": (0.2, "-post"),
        "patches": (0.4, rng.choices(_PATCHES, [5, 2, 4, 2, 3, 1], k=2)),
        "images": (0.3, [rng.choice(_IMAGES)]),
        "components": (0.3, ["../extra", *["../absent"] * sometimes(0.2)]),
        "ignoreMissingComponents": (0.5, True),
        "commonMetadata": (0.3, {"labels": {"app": "common"}, "annotations": {"note": "${env}"}}),
        "postBuild": (0.85, {"substitute": variables | ({"a-b": "c"} if sometimes(0.03) else {})}),
    }
    spec = {key: value for key, (chance, value) in optional.items() if sometimes(chance)}
    source = {"kind": "GitRepository", "name": "flux-system"}
    spec |= {"path": "./app", "interval": "1m", "prune": True, "sourceRef": source}
    return Case(spec, files, sometimes(0.3))


def _config_map(rng):
    expressions = rng.sample(_EXPRESSIONS, 4) + rng.sample(_UNPARSABLE, rng.random() < 0.12)
    data = {f"key{i}": rng.choice(_SURROUNDINGS) % text for i, text in enumerate(expressions)}
    data |= {
        "plain": rng.choice(["80", "no", "", "a: b", "1e3", "2020-01-01"]),
        "z${env:=x}": "key",
    }
    metadata = {"name": "text", "namespace": "shop"}
    if rng.random() < 0.1:
        switch = {"kustomize.toolkit.fluxcd.io/substitute": rng.choice(["disabled", "enabled"])}
        metadata[rng.choice(["labels", "annotations"])] = switch
    elif rng.random() < 0.3:
        metadata["labels"] = {"team": "a", "tier": rng.choice(["${env}", "${port}", "${none}"])}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _kustomization_file(rng):
    listed = ["workload.yaml", "monitor.yml", "config/text.yaml", "sub"]
    optional = {
        "resources": (0.95, listed + ["gone.yaml"] * (rng.random() < 0.05)),
        "namespace": (0.3, "own"),
        "namePrefix": (0.3, "own-"),
        "labels": (0.2, [{"pairs": {"own": "x"}, "includeSelectors": True}]),
        "images": (0.3, [rng.choice(_IMAGES)]),
        "patches": (0.2, [_PATCHES[0]]),
        "configMapGenerator": (0.2, [{"name": "made", "literals": ["env=${env}"]}]),
        "noSuchField": (0.1, "x"),
    }
    chosen = {key: value for key, (chance, value) in optional.items() if rng.random() < chance}
    return {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"} | chosen


_VALUES = [
    {},
    {"replicas": 0},
    {"replicas": 5, "monitor": {"port": "web"}},
    {"monitor": {"enabled": True}},
    {"monitor": {"enabled": False, "labels": {"team": "a"}}},
    {"monitor": {"labels": {"team": "b", "tier": "c"}}, "hosts": ["one", "two"]},
    {"hosts": [{"name": "one"}], "replicas": None},
]
_TARGET_PATHS = [
    *("replicas", "monitor.enabled", "monitor.labels.team", "monitor.labels.a\\.b", "monitor"),
    *("hosts[0]", "hosts[2]", "fresh.list[1].name", "monitor.enabled", "monitor.labels.team"),
]
_TARGET_TEXTS = [
    *("2", "-3", "007", "1.5", "true", "FALSE", "null", "", "word", "'4'", '"true"', "{a,1}"),
    *("a\\,b", "a,extra=1", "a,b", "line\n", "a=b"),
]


def values_case(seed):
    """Returns a HelmRelease's `values` and `valuesFrom`, and the data that those refer to."""
    rng = random.Random(seed)
    references, data = [], {}
    for i in range(rng.randint(1, 3)):
        reference = {"kind": "ConfigMap", "name": f"case-{seed}", "valuesKey": f"key{i}"}
        if rng.random() < 0.6:
            reference["targetPath"] = rng.choice(_TARGET_PATHS)
            data[f"key{i}"] = rng.choice(_TARGET_TEXTS)
        elif rng.random() < 0.85:
            data[f"key{i}"] = yaml.safe_dump(rng.choice(_VALUES))
        else:
            reference["optional"] = rng.random() < 0.7
        references.append(reference)
    return rng.choice(_VALUES), references, data
