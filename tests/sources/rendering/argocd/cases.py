"""Applications and ApplicationSets that the real Argo CD has judged, and the repository they read.

After an edit here, record its answers again: see record.py.
"""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.sources.rendering.changes import URL, under

RECORDING = Path(__file__).with_name("argocd_recording.json")
HOME = "https://kubernetes.default.svc"
PLUGIN = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "ConfigManagementPlugin",
    "metadata": {"name": "build"},
    "spec": {"version": "v1", "generate": {"command": ["sh", "-c"], "args": ["kustomize build ."]}},
}


def config_map(name, data=None, **metadata):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}
    return body | ({"data": data} if data else {})


def _manifest(name, **metadata):
    return yaml.safe_dump(config_map(name, **metadata))


_WORKLOAD = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app.kubernetes.io/instance: own}}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, app.kubernetes.io/instance: own}}
    spec: {containers: [{name: web, image: "registry.example:5000/web:1"}]}
"""
_CHART = {
    "Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "values.yaml": "last: chart\n",
    "templates/values.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  namespace: {{ .Release.Namespace }}
  values: {{ toJson .Values | quote }}
  {{- if .Values.capabilities }}
  version: {{ .Capabilities.KubeVersion.Minor | quote }}
  {{- range list "apps/v1" "apps/v1/Deployment" "example.com/v1" }}
  {{ replace "/" "_" . }}: {{ $.Capabilities.APIVersions.Has . | quote }}
  {{- end }}
  {{- end }}
""",
    **{f"env/{name}.yaml": f"last: {name}\n{name}: true\n" for name in ("a", "b", "c")},
    "env/a/deep.yaml": "last: deep\ndeep: true\n",
    "shop.yaml": "last: shop\n",
    "text.txt": "from a file",
}
_KUSTOMIZATION = {"kustomization.yaml": "resources: [web.yaml]\n", "web.yaml": _WORKLOAD}
_OWN_OPTIONS = """\
resources: [web.yaml]
namePrefix: own-
commonLabels: {team: own}
commonAnnotations: {note: own}
replicas: [{name: web, count: 5}]
images: [{name: "registry.example:5000/web", newName: mirror/web, newTag: "5"}]
"""
FILES = {
    "plain/a.yaml": _manifest("a"),
    "plain/b.yml": _manifest("b", namespace="other"),
    "plain/c.json": json.dumps(config_map("c")),
    "plain/.hidden.yaml": _manifest("hidden"),
    "plain/notes.txt": _manifest("notes"),
    "plain/values.yaml": "replicas: 1\n",
    "plain/skipped.yaml": f"# +argocd:skip-file-rendering\n{_manifest('skipped')}",
    "plain/list.yaml": json.dumps({"apiVersion": "v1", "kind": "List", "items": [config_map("l")]}),
    "plain/sub/a.yaml": _manifest("sub-a"),
    "plain/sub/deep/d.yaml": _manifest("deep-d"),
    "hooks/kept.yaml": _manifest("kept"),
    "hooks/end.yaml": _manifest("end", annotations={"argocd.argoproj.io/hook": "PostDelete"}),
    "not-yaml/a.yaml": _manifest("a") + "data: [\n",
    "template/a.yaml": _manifest("a"),
    "template/other.yaml": "a: [\n",
    **under("chart", _CHART),
    "values/shared.yaml": "last: shared\nshared: true\n",
    **under("built", _KUSTOMIZATION),
    "built/part/kustomization.yaml": (
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [part.yaml]\n"
    ),
    "built/part/part.yaml": _manifest("part"),
    **under("opinionated", _KUSTOMIZATION | {"kustomization.yaml": _OWN_OPTIONS}),
    **under("both", _CHART | _KUSTOMIZATION),
    **under("overridden", _KUSTOMIZATION),
    "overridden/.argocd-source.yaml": "path: plain\nkustomize: {namePrefix: a-, nameSuffix: null}",
    "overridden/.argocd-source-source-file-by-name.yaml": "kustomize: {namePrefix: named-}",
    "apps/Cart_1/config.json": '{"team": {"name": "a"}, "size": 2, "on": true, "tags": ["x"]}',
    "apps/pay/config.json": '{"team": {"name": "b"}, "size": 3, "on": false, "tags": ["y"]}',
    "apps/pay/eu/config.json": '{"team": {"name": "c"}, "size": 4, "on": true, "tags": ["z"]}',
    "apps/.hidden/config.json": '{"team": {"name": "d"}, "size": 5, "on": true, "tags": ["h"]}',
    "teams.yaml": "- {team: a, path: {own: 1}}\n- {team: b}\n",
    "plugin/plugin.yaml": yaml.safe_dump(PLUGIN),
}


def _settings(data=None, params=None):
    metadata = {"namespace": "argocd", "labels": {"app.kubernetes.io/part-of": "argocd"}}
    params = {"application.namespaces": WATCHED} | (params or {})
    return [
        config_map("argocd-cm", data, **metadata),
        config_map("argocd-cmd-params-cm", params, **metadata),
    ]


def cluster_secret(name, server, namespace="argocd", **labels):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name.lower().replace("_", "-"),
            "namespace": namespace,
            "labels": {"argocd.argoproj.io/secret-type": "cluster", **labels},
            "annotations": {"region": f"of-{name}"},
        },
        "stringData": {"name": name, "server": server, "config": '{"bearerToken": "s3cr3t-t0ken"}'},
    }


WATCHED = "team-*, /^app[0-9]$/"
NEW_GLOBBING = "applicationsetcontroller.enable.new.git.file.globbing"
_TRACKING = "application.resourceTrackingMethod"
_CLUSTERS = [
    cluster_secret("Prod_EU", "https://127.0.0.1:1/eu", env="prod"),
    cluster_secret("staging", "https://127.0.0.1:1/staging", env="staging"),
    cluster_secret("elsewhere", "https://127.0.0.1:1/elsewhere", "team-a", env="prod"),
]
# The objects that configure Argo CD. Each case runs under one of these.
INSTALLATIONS = {
    "default": _settings(),
    "label": _settings({_TRACKING: "label"}),
    "own_label": _settings({_TRACKING: "annotation+label", "application.instanceLabelKey": "of"}),
    "clusters": [*_settings(), *_CLUSTERS],
    "new_globbing": [*_settings(params={NEW_GLOBBING: "true"}), cluster_secret("hub", HOME)],
}


class Case(NamedTuple):
    kind: str
    spec: dict
    installation: str = "default"
    namespace: str = "argocd"


def _source(path, **options):
    return {"repoURL": URL, "targetRevision": "main", "path": path, **options}


def _app(path=None, installation="default", namespace="argocd", sources=None, **options):
    spec = {"project": "default", "destination": {"server": HOME, "namespace": "shop"}}
    spec |= {"sources": sources} if sources else {"source": _source(path, **options)}
    return Case("Application", spec, installation, namespace)


def _helm(**options):
    return _app("chart", helm=options)


def _parameters(**values):
    return _helm(parameters=[{"name": name, "value": value} for name, value in values.items()])


def _kustomize(path="built", **options):
    return _app(path, kustomize=options)


def _set(generators, name, text="", installation="default", server=HOME, **more):
    """`text` becomes an annotation of each Application. CASE stands for the case's name."""
    template = {
        "metadata": {"name": f"CASE-{name}", "annotations": {"text": f"={text}"}},
        "spec": {
            "project": "default",
            "destination": {"server": server, "namespace": "shop"},
            "source": _source("hooks"),
        },
    }
    generators = generators if isinstance(generators, list) else [generators]
    spec = {"generators": generators, "template": template, **more}
    return Case("ApplicationSet", spec, installation)


def _go(*arguments, **more):
    return _set(*arguments, goTemplate=True, **more)


def _list(*elements, **more):
    return {"list": {"elements": list(elements), **more}}


def _git(field, *paths, **more):
    rules = [{"path": path.lstrip("!"), "exclude": path.startswith("!")} for path in paths]
    return {"git": {"repoURL": URL, "revision": "main", field: rules, **more}}


def _directories(*paths):
    return _set(_git("directories", *paths), "{{path.basenameNormalized}}", "{{path}} {{path[1]}}")


def _files(*paths, installation="default"):
    text = "{{path}} {{path.filename}} {{size}} {{on}} {{tags.0}}"
    return _set(_git("files", *paths), "{{team.name}}", text, installation)


def _clusters(generator, installation="clusters"):
    text = "{{name}} {{metadata.labels.env}} {{metadata.annotations.region}} {{values.dir}}"
    return _set(generator, "{{nameNormalized}}", text, installation, "{{server}}")


def _matrix(*generators):
    return {"matrix": {"generators": list(generators)}}


def _merge(key, *generators):
    return {"merge": {"mergeKeys": [key], "generators": list(generators)}}


_REF = {"repoURL": URL, "targetRevision": "main", "ref": "ours"}
_REPLICAS = '[{"op": "replace", "path": "/spec/replicas", "value": 7}]'
_IMAGE = "registry.example:5000/web"
_PROD = {"matchLabels": {"env": "prod"}}
_AB = _list({"n": "a", "v": "1"}, {"n": "b", "v": "2"})

CASES = {
    "directory": _app("plain"),
    "directory_recursed": _app("plain", directory={"recurse": True}),
    "include_star_crosses_folders": _app(
        "plain", directory={"recurse": True, "include": "s*.yaml"}
    ),
    "include_double_star": _app("plain", directory={"recurse": True, "include": "**/*.yaml"}),
    "include_two_braces": _app("plain", directory={"include": "{a,b,c}.{yml,json}"}),
    "include_nested_braces": _app("plain", directory={"include": "{a.yaml,{b,c}.*}"}),
    "include_with_a_space": _app("plain", directory={"include": "{a.yaml, b.yml}"}),
    "include_class": _app("plain", directory={"include": "[!a].*"}),
    "exclude_folder": _app("plain", directory={"recurse": True, "exclude": "sub/*"}),
    "exclude_bare_folder": _app("plain", directory={"recurse": True, "exclude": "sub"}),
    "hooks": _app("hooks"),
    "manifest_is_not_yaml": _app("not-yaml"),
    "other_file_is_not_yaml": _app("template"),
    "path_is_missing": _app("nowhere"),
    "kustomization_as_directory": _app("built/part", directory={"include": "part.yaml"}),
    "empty_directory_options": _app("built", directory={"recurse": False}),
    "empty_helm_options": _app("built", helm={}),
    "chart_and_kustomization": _app("both"),
    "chart_chosen_over_kustomization": _app("both", helm={"releaseName": "r"}),
    "two_types": _app("both", helm={"releaseName": "r"}, kustomize={"namePrefix": "p-"}),
    "two_types_but_one_is_empty": _app("both", helm={"releaseName": "r"}, kustomize={}),
    "two_types_with_a_plugin": _app("built", plugin={}, directory={"recurse": True}),
    "two_types_by_source_file": _app("overridden", directory={"recurse": True}),
    "source_file": _kustomize("overridden", nameSuffix="-s", namespace="other"),
    "source_file_by_name": _app("overridden"),
    "plugin": _app("built", plugin={"name": "build-v1"}),
    "kustomize_names": _kustomize(namePrefix="p-", nameSuffix="-s", namespace="other"),
    "kustomize_labels": _kustomize(commonLabels={"of": "$ARGOCD_APP_NAME", "v": "a$1${B}c"}),
    "labels_without_selector": _kustomize(commonLabels={"a": "b"}, labelWithoutSelector=True),
    "labels_in_templates": _kustomize(
        commonLabels={"a": "b"}, labelWithoutSelector=True, labelIncludeTemplates=True
    ),
    "label_is_taken": _kustomize("opinionated", commonLabels={"team": "b"}),
    "label_is_forced": _kustomize(
        "opinionated", commonLabels={"team": "b"}, forceCommonLabels=True
    ),
    "label_is_taken_without_selector": _kustomize(
        "opinionated", commonLabels={"team": "b"}, labelWithoutSelector=True
    ),
    "annotations": _kustomize(commonAnnotations={"of": "$ARGOCD_APP_NAME"}),
    "annotations_expanded": _kustomize(
        commonAnnotations={"of": "$ARGOCD_APP_NAME"}, commonAnnotationsEnvsubst=True
    ),
    "annotation_is_taken": _kustomize("opinionated", commonAnnotations={"note": "b"}),
    "image_tag": _kustomize(images=[f"{_IMAGE}:2"]),
    "image_name": _kustomize(images=[f"{_IMAGE}=other/web@sha256:abc"]),
    "own_options_are_replaced": _kustomize(
        "opinionated",
        namePrefix="p-",
        images=[f"{_IMAGE}=*:2"],
        replicas=[{"name": "web", "count": "0"}],
    ),
    "patches": _kustomize(patches=[{"target": {"kind": "Deployment"}, "patch": _REPLICAS}]),
    "components": _kustomize(components=["part", "gone"], ignoreMissingComponents=True),
    "component_is_missing": _kustomize(components=["gone"]),
    "chart": _app("chart"),
    "release": _helm(releaseName="r", namespace="other"),
    "value_files": _helm(valueFiles=["env/b.yaml", "/values/shared.yaml", "env/a.yaml"]),
    "value_file_twice": _helm(valueFiles=["env/a.yaml", "env/b.yaml", "./env/a.yaml"]),
    "value_file_before_glob": _helm(valueFiles=["env/c.yaml", "env/*.yaml"]),
    "value_file_after_glob": _helm(valueFiles=["env/*.yaml", "env/a.yaml"]),
    "value_glob_double_star": _helm(valueFiles=["env/**/*.yaml"]),
    "value_glob_matches_nothing": _helm(valueFiles=["none/*.yaml"]),
    "value_file_is_missing": _helm(valueFiles=["none.yaml"]),
    "missing_values_ignored": _helm(valueFiles=["no.yaml", "no/*"], ignoreMissingValueFiles=True),
    "value_file_by_variable": _helm(valueFiles=["$ARGOCD_APP_NAMESPACE.yaml"]),
    "order_of_values": _helm(
        valueFiles=["env/a.yaml"],
        values="last: values\ntext: true",
        valuesObject={"last": "object", "n": 1, "dollar": "$1"},
        parameters=[{"name": "n", "value": "2"}],
    ),
    "empty_values_object": _helm(values="last: values", valuesObject={}),
    "parameter_dollars": _parameters(a="shop/$1", b="$$1", c="${X}y", d="a$", e="$-x", f="a${b"),
    "parameter_variables": _parameters(
        a="$ARGOCD_APP_NAME.${ARGOCD_APP_NAMESPACE}",
        b="$ARGOCD_APP_SOURCE_PATH $ARGOCD_APP_SOURCE_TARGET_REVISION $ARGOCD_APP_PROJECT_NAME",
    ),
    "parameter_commas": _parameters(a="x,y", b="{x,y}", c="x\\,y"),
    "parameter_twice": _helm(
        parameters=[
            {"name": "a", "value": "1", "forceString": True},
            {"name": "a", "value": "2"},
            {"name": "b", "value": "1"},
            {"name": "b", "value": "2"},
        ]
    ),
    "file_parameter": _helm(fileParameters=[{"name": "last", "path": "text.txt"}]),
    "capabilities": _helm(values="capabilities: true"),
    "own_capabilities": _helm(
        values="capabilities: true", apiVersions=["example.com/v1"], kubeVersion="v1.29.3-eks"
    ),
    "values_by_ref": _app(
        sources=[_source("chart", helm={"valueFiles": ["$ours/values/*.yaml"]}), _REF]
    ),
    "ref_is_missing": _app(sources=[_source("chart", helm={"valueFiles": ["$no/v.yaml"]}), _REF]),
    "later_source_wins": _app(
        sources=[_source("built"), _source("built", kustomize={"commonLabels": {"a": "b"}})]
    ),
    "watched_namespace": _app("chart", namespace="team-a"),
    "watched_by_regex": _app("hooks", namespace="app1"),
    "unwatched_namespace": _app("hooks", namespace="shop"),
    "label_tracking": _app("built", "label"),
    "label_tracking_in_a_namespace": _app("built", "label", "team-a"),
    "own_tracking_label": _app("built", "own_label"),
    "own_tracking_label_is_cut_after_sixty_three_characters_of_name_x": _app("built", "own_label"),
    "list": _set(_AB, "{{n}}", "{{ v }} {{missing}}"),
    "list_values": _set(_list({"n": "a", "values": {"k": "v"}}), "{{n}}", "{{values.k}}"),
    "list_number": _set(_list({"n": "a", "v": 1}), "{{n}}", "{{v}}"),
    "list_yaml": _go(_list(elementsYaml="- {name: a, v: [1, 2]}"), "{{.name}}", "{{index .v 1}}"),
    "list_selected": _set(_AB | {"selector": {"matchLabels": {"v": "2"}}}, "{{n}}"),
    "generator_template": _set(
        _list({"n": "a"}, template={"metadata": {}, "spec": {"source": {"path": "plain"}}}), "{{n}}"
    ),
    "directories": _directories("apps/*"),
    "directories_double_star": _directories("apps/**"),
    "directories_two_levels": _directories("apps/**/*"),
    "directories_excluded": _directories("!apps/pay", "apps/*"),
    "directories_braces": _directories("apps/{pay,x}", "plain/s?b"),
    "directories_slashes": _directories("./apps/*", "apps/pay/", "/plain", "chart"),
    "directories_class": _directories("apps/[^p]*"),
    "directories_prefixed": _go(
        _git("directories", "apps/*", pathParamPrefix="p", values={"v": "{{.p.path.basename}}"}),
        "{{.p.path.basenameNormalized}}",
        "{{index .p.path.segments 0}} {{.values.v}}",
    ),
    "files_star_crosses_folders": _files("apps/*/config.json"),
    "files_double_star": _files("apps/pay/**/config.json"),
    "files_of_a_folder": _files("apps/pay"),
    "files_braces": _files("apps/{pay,x}/config.json"),
    "files_excluded": _files("./apps/*.json", "!*/eu/*"),
    "file_with_a_list": _go(_git("files", "teams.yaml"), "{{.team}}", "{{toJson .path}}"),
    # The repo server caches by pattern, so these differ from the patterns above.
    "new_files_star": _files("apps/*/config.*", installation="new_globbing"),
    "new_files_double_star": _files("apps/{pay,x}/**/config.json", installation="new_globbing"),
    "go_functions": _go(
        _list({"n": "A_b.c", "m": {"k": [1]}}),
        "{{.n | normalize}}",
        '{{default "d" .none}} {{.none}} {{toYaml .m}} {{(fromYaml "a: b").a}}',
    ),
    "go_missing_key": _go(_AB, "{{.n}}", "{{.none}}", goTemplateOptions=["missingkey=error"]),
    "go_guarded_key": _go(
        _AB,
        "{{.n}}",
        '{{if hasKey . "none"}}{{.none}}{{end}} {{dig "a.b" "d" .}}',
        goTemplateOptions=["missingkey=error"],
    ),
    "template_patch": _go(
        _AB,
        "{{.n}}",
        templatePatch="metadata: {annotations: null}\n"
        'spec: {source: {path: {{if eq .n "a"}}plain{{else}}built{{end}} } }',
    ),
    "template_namespace": _go(_AB, "{{.n}}", templatePatch="metadata: {namespace: other}"),
    "matrix": _set(
        _matrix(_list({"top": "apps"}), _git("directories", "{{top}}/*")),
        "{{path.basenameNormalized}}",
        "{{top}}",
    ),
    "matrix_conflict": _set(_matrix(_AB, _list({"v": "1"})), "{{n}}"),
    "matrix_first_wins": _go(
        _matrix(_AB, _list({"v": "9", "w": "{{.n}}"})), "{{.n}}", "{{.v}}{{.w}}"
    ),
    "matrix_of_three": _set(_matrix(_AB, _AB, _AB), "{{n}}"),
    "merge": _set(_merge("n", _AB, _list({"n": "a", "v": "9"}, {"n": "c"})), "{{n}}", "{{v}}"),
    "merge_key_twice": _set(_merge("n", _AB, _list({"n": "a"}, {"n": "a"})), "{{n}}"),
    "merge_nested_values": _go(
        _merge(
            "n", _list({"n": "a", "m": {"x": "1", "y": "2"}}), _list({"n": "a", "m": {"y": ""}})
        ),
        "{{.n}}",
        "{{toJson .m}}",
    ),
    "empty_generator": _set([{}, _AB], "{{n}}"),
    "name_twice": _set(_AB, "same", "{{n}}"),
    "own_cluster_only": _clusters({"clusters": {}}, "default"),
    "own_cluster_has_a_secret": _clusters({"clusters": {}}, "new_globbing"),
    "clusters": _clusters({"clusters": {"values": {"dir": "of/{{name}}"}}}),
    "clusters_selected": _clusters({"clusters": {"selector": _PROD}}),
    "clusters_by_expression": _clusters(
        {"clusters": {"selector": {"matchExpressions": [{"key": "x", "operator": "DoesNotExist"}]}}}
    ),
    "clusters_none_selected": _clusters({"clusters": {"selector": {"matchLabels": {"env": "x"}}}}),
    "clusters_merged": _clusters(
        _merge(
            "nameNormalized",
            {"clusters": {"values": {"dir": "base"}}},
            _list({"nameNormalized": "prod-eu", "values.dir": "eu"}),
        )
    ),
    "clusters_in_a_matrix": _go(
        _matrix(
            _list({"env": "prod"}),
            {
                "clusters": {
                    "selector": {"matchLabels": {"env": "{{.env}}"}},
                    "values": {"n": "{{.name}}"},
                }
            },
        ),
        "{{.nameNormalized}}",
        '{{index .metadata.labels "env"}} {{.values.n}}',
        "clusters",
    ),
    "clusters_flat": _go(
        {"clusters": {"flatList": True, "selector": _PROD}},
        "all",
        "{{range .clusters}}{{.server}}{{end}}",
        "clusters",
    ),
}


def manifest(name):
    """Returns a case as the Application or ApplicationSet that is applied."""
    case, object_name = CASES[name], name.replace("_", "-")
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": case.kind,
        "metadata": {"name": object_name, "namespace": case.namespace},
        "spec": json.loads(json.dumps(case.spec).replace("CASE", object_name)),
    }


def fingerprint():
    inputs = json.dumps([FILES, INSTALLATIONS, CASES], sort_keys=True)
    return hashlib.sha256(inputs.encode()).hexdigest()


def comparable(objects):
    """Returns objects by name, without what Argo CD adds only to find them again."""
    by_name = {}
    for body in json.loads(json.dumps(objects)):
        metadata = body["metadata"]
        metadata.get("annotations", {}).pop("argocd.argoproj.io/tracking-id", None)
        kept = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
        fields = {key: body[key] for key in ("data", "spec") if key in body}
        by_name[f"{body['kind']}/{metadata['namespace']}/{metadata['name']}"] = kept | fields
    return by_name
