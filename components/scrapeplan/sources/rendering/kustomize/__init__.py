"""Kustomize: copying what a kustomization may read, and running `kustomize build` on the copy."""
