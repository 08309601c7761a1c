"""All the reading: manifests, stack files, the live cluster and Pulumi state."""
