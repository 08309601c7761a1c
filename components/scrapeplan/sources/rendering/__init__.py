"""Sources that a program renders: Kustomize, Helm, Flux, Argo CD and commands."""
