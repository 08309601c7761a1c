import pytest

pytest.register_assert_rewrite("tests.conformance.comparison")

from tests.conformance import observing  # noqa: E402


@pytest.fixture(scope="session")
def shared_box():
    """One cluster for all suites. Each has its own namespaces and its own servers."""
    with observing.started() as box:
        yield box
