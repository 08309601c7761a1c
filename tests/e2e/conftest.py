import itertools

import pytest

import sandbox
from tests.e2e.projects import Project

_numbers = itertools.count()

# Workers take whole files in this order, so that none is left with a long one at the end.
_LONGEST_FIRST = (
    "e2e/test_recovery.py",
    "e2e/test_api_faults.py",
    "conformance/test_seeded.py",
    "e2e/test_journey.py",
    "e2e/test_races.py",
    "e2e/test_stopping.py",
    "e2e/test_sandbox.py",
    "e2e/test_migration.py",
    "conformance/test_external.py",
    "e2e/test_lifecycle.py",
    "e2e/test_sharing.py",
    "e2e/test_corpus.py",
    "e2e/test_discovery.py",
    "conformance/test_routing.py",
    "e2e/test_pulumi_programs.py",
)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(_LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get("/".join(item.path.parts[-2:]), len(ranks)))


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
