"""What differs between two states of a cluster, why, and which alerts depend on it."""
