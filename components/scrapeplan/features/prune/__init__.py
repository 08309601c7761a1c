"""`prune`: removes what is ours in the cluster and is no longer wanted, without Pulumi."""
