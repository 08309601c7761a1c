"""Which cluster to read. Kept out of `kubeconfig`, so that offline commands need not import it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ClusterChoice:
    """kubectl's `--kubeconfig` and `--context`. None means the default, which Pulumi uses too."""

    kubeconfig: str | None = None
    context: str | None = None


CURRENT = ClusterChoice()
