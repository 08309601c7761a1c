import codecs
import json
import os

import pytest

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources import files, manifests
from tests.builders import as_yaml, deployment, inventory, manifest, rows, service

CLEAN = as_yaml(deployment(annotations={"note": "café"}), service())


def places(read):
    return {str(ref): str(each.locate()) for ref, each in read.objects.items()}


@rows(
    "content",
    byte_order_mark=codecs.BOM_UTF8 + CLEAN.encode(),
    crlf=CLEAN.replace("\n", "\r\n").encode(),
    powershell=CLEAN.replace("\n", "\r\n").encode("utf-16"),
    utf_16_with_no_mark=CLEAN.encode("utf-16-be"),
    joined_files_with_marks=CLEAN.replace("---\n", "---\n\ufeff").encode(),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.yaml").write_bytes(content)
    read, clean = manifests.read("app.yaml"), inventory(CLEAN)
    assert (read.objects, places(read)) == (clean.objects, places(clean))


@rows(
    ("text", "expected"),
    list=(
        "kind: List\napiVersion: v1\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n"
        "- {apiVersion: v1, kind: Namespace, metadata: {name: b, namespace: x}}",
        {"pod/shop/a": "app.yaml:4", "namespace/b": "app.yaml:5"},
    ),
    typed_list_from_the_api=(
        json.dumps(
            {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "a"}}]},
            indent=1,
        ),
        {"pod/shop/a": "app.yaml:5"},
    ),
    empty_list=("{apiVersion: v1, kind: List, items: null}", {}),
    unused_kind=("{apiVersion: v1, kind: LimitRange, metadata: {name: a}}", {}),
    namesake=("{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}}", {}),
    values_file=("replicaCount: 2\nkind: Deployment\nimage: {tag: 1}", {}),
    chart=("apiVersion: v2\nname: web", {}),
    kustomization=("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization", {}),
    generated_name=("{apiVersion: batch/v1, kind: Job, metadata: {generateName: a-}}", {}),
    null_maps=(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, labels: null}, spec: null}",
        {"deployment/shop/a": "app.yaml:1"},
    ),
)
def test_finds_the_objects(text, expected):
    assert places(inventory(text)) == expected


@rows(
    ("text", "expected"),
    no_api_version=(
        "kind: Pod\nmetadata: {name: a}",
        "app.yaml:1: this object has no apiVersion. Add it.",
    ),
    no_name=(
        "apiVersion: v1\nkind: Pod\nmetadata: {}",
        "app.yaml:3: this Pod has no metadata.name. Add it.",
    ),
    wrong_group=(
        "apiVersion: v1\nkind: Deployment\nmetadata: {name: a}",
        "app.yaml:1: unknown type v1 Deployment. Write `apiVersion: apps/v1` and "
        "`kind: Deployment`.",
    ),
    misspelt_spec=(
        "apiVersion: scrapeplan.io/v1\nkind: Monitor\nmetadata: {name: a}",
        "app.yaml:1: unknown type scrapeplan.io/v1 Monitor. "
        "Write `apiVersion: scrapeplan/v1` and `kind: Monitor`.",
    ),
    misspelt_kind=(
        "apiVersion: apps/v1\nkind: Deploymnet\nmetadata: {name: a}",
        "app.yaml:1: unknown type apps/v1 Deploymnet. "
        "Write `apiVersion: apps/v1` and `kind: Deployment`.",
    ),
    kind_in_full_width_letters=(
        "apiVersion: v1\nkind: \uff30\uff4f\uff44\nmetadata: {name: a}",
        "app.yaml:1: unknown type v1 \uff30\uff4f\uff44. Write `apiVersion: v1` and `kind: Pod`.",
    ),
    misspelt_custom_workload=(
        "apiVersion: argoproj.io/v1alpha1\nkind: Rolout\nmetadata: {name: a}",
        "app.yaml:1: unknown type argoproj.io/v1alpha1 Rolout. "
        "Write `apiVersion: argoproj.io/v1alpha1` and `kind: Rollout`.",
    ),
    spec_in_the_operators_group=(
        "apiVersion: monitoring.coreos.com/v1\nkind: Monitor\nmetadata: {name: a}",
        "app.yaml:1: unknown type monitoring.coreos.com/v1 Monitor. "
        "Write `apiVersion: scrapeplan/v1` and `kind: Monitor`.",
    ),
    wrong_type=(
        "apiVersion: v1\nkind: Service\nmetadata: {name: a}\nspec:\n  ports:\n  - port: http",
        "app.yaml:6: spec.ports[0].port of this Service must be a whole number. Correct it.",
    ),
)
def test_refuses_what_would_otherwise_be_passed_over(text, expected):
    with pytest.raises(InputError) as error:
        inventory(text)
    assert str(error.value) == expected


def test_walks_folders_once_and_leaves_out_hidden_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("a.yaml", "deep/b.YML", "c.json", "d.txt", ".git/e.yaml"):
        path = tmp_path / "apps" / file
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(json.dumps(service(path.stem)))
    (tmp_path / "apps/deep/loop").symlink_to(tmp_path / "apps")
    assert places(manifests.read("apps")) == {
        "service/shop/a": "apps/a.yaml:1",
        "service/shop/b": "apps/deep/b.YML:1",
        "service/shop/c": "apps/c.json:1",
    }


def test_a_broken_link_is_a_partly_read_source(tmp_path):
    (tmp_path / "a.yaml").write_text(CLEAN)
    (tmp_path / "team").symlink_to("gone")
    with pytest.raises(InputError, match="team: cannot be read"):
        manifests.read(str(tmp_path))


def test_secrets_keep_their_keys_alone():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    secret = manifest(
        "v1",
        "Secret",
        "s",
        annotations=applied,
        data={"a": "aHVudGVyMg=="},
        stringData={"b": "hunter2"},
    )
    (read,) = inventory(secret).objects.values()
    assert read.body == manifest("v1", "Secret", "s", data={"a": "", "b": ""})


def test_a_pipe_in_a_folder_is_passed_over(tmp_path):
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "web.yaml").touch()
    assert files.find(str(tmp_path)) == [str(tmp_path / "web.yaml")]


def test_an_object_that_two_revisions_share_is_read_once_and_keeps_both_lines(tmp_path):
    (tmp_path / "old.yaml").write_text(as_yaml(deployment(), service("a"), service("b")))
    (tmp_path / "new.yaml").write_text(as_yaml(service("c"), service("b")))
    known = {}
    old, new = (manifests.read(str(tmp_path / e), known=known) for e in ("old.yaml", "new.yaml"))
    ref = Ref("Service", "shop", "b")
    assert old.get(ref).body is new.get(ref).body
    assert places(new) == places(manifests.read(str(tmp_path / "new.yaml")))


@rows(
    "text",
    an_anchor_in_another_item="- {metadata: {name: a, labels: &l {x: z}}}\n"
    "- {metadata: {name: b, labels: *l}}\n",
    a_dash_in_a_quoted_text='- {metadata: {name: a, annotations: {x: "one\n- two"}}}\n'
    "- {metadata: {name: b}}\n",
)
def test_a_list_whose_items_cannot_stand_alone_is_read_whole(tmp_path, text):
    (tmp_path / "app.yaml").write_text(f"apiVersion: v1\nkind: PodList\nitems:\n{text}")
    assert [ref.name for ref in manifests.read(str(tmp_path / "app.yaml")).objects] == ["a", "b"]


@rows(
    ("labels", "is_kept"),
    of_anyone=({"app": "web"}, False),
    of_ours=({"scrapeplan/owner": "a.dev"}, True),
)
def test_managed_fields_are_kept_only_where_they_tell_of_drift(labels, is_kept):
    written = service()
    written["metadata"] |= {"labels": labels, "managedFields": [{"manager": "kubectl"}]}
    (read,) = inventory(written).objects.values()
    assert ("managedFields" in read.metadata) == is_kept
