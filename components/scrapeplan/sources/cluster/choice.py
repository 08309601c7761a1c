"""Which cluster to read. Kept out of `kubeconfig`, so that offline commands need not import it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Choice:
    """kubectl's `--kubeconfig` and `--context`. None means the default, which Pulumi uses too."""

    kubeconfig: str | None = None
    context: str | None = None


CURRENT = Choice()
