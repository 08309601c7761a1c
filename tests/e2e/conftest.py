import itertools

import pytest

import sandbox
from tests.e2e.projects import Project

_numbers = itertools.count()


@pytest.fixture(scope="session")
def box():
    """One cluster for many tests. Each keeps to its own namespaces and its own stacks."""
    with sandbox.start() as started:
        yield started


@pytest.fixture
def ns(box):
    """A new, empty namespace."""
    name = f"test-{next(_numbers)}"
    box.kubectl("create", "namespace", name)
    return name


@pytest.fixture
def project(box, ns, tmp_path):
    """A Pulumi project whose stack `dev` reads the folder `sources`, for the namespace `ns`."""
    return Project(box, tmp_path, ns)
