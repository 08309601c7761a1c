"""Our rendering against the recorded answers of the real Argo CD."""

import json
import os
from contextlib import chdir

import pytest

from sandbox import tools
from scrapeplan.sources.rendering.argocd import applications, applicationsets
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.records import BrokenError, Rendered
from scrapeplan.sources.rendering.repository import Repository, url_key
from scrapeplan.sources.rendering.session import Session
from tests.sources.rendering.argocd import cases
from tests.sources.rendering.changes import URL, write

RECORDING = json.loads(cases.RECORDING.read_text())
RENDERERS = {"Application": applications.render, "ApplicationSet": applicationsets.render}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """The folder with the cases' files. Helm and Kustomize are on PATH, and the cache is empty."""
    folder = tmp_path_factory.mktemp("fleet")
    programs = [str(tool().parent) for tool in (tools.helm, tools.kustomize)]
    with chdir(folder):
        write(cases.FILES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join([*programs, os.environ["PATH"]]))
        patch.setenv("SCRAPEPLAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield folder


def test_the_recording_is_of_these_cases_and_this_version():
    assert (RECORDING["argocd"], RECORDING["cases"]) == (tools.ARGOCD, cases.fingerprint())


@pytest.mark.parametrize("name", cases.CASES)
def test_we_give_the_same_objects_or_refuse_too(fleet, name):
    case, answer = cases.CASES[name], RECORDING["answers"][name]
    about = Rendered(cases.manifest(name))
    installed = [about, *map(Rendered, cases.INSTALLATIONS[case.installation])]
    repository = Repository(fleet, remotes=frozenset([url_key(URL)]))
    objects = {resource.ref: resource for resource in installed}
    context = DeployerContext(Session(fetches=False), repository, ".", about, objects)
    if "refused" in answer:
        with pytest.raises(BrokenError):
            RENDERERS[case.kind](context)
    else:
        rendering = RENDERERS[case.kind](context)
        assert (
            cases.comparable([resource.body for resource in rendering.objects]) == answer["objects"]
        )
