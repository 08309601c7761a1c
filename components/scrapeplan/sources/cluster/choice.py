"""Which cluster to read. It is apart from `kubeconfig`, which offline commands do not import."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Choice:
    """kubectl's `--kubeconfig` and `--context`. Without them, the provider chooses alike."""

    kubeconfig: str | None = None
    context: str | None = None


CURRENT = Choice()
