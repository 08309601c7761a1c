"""The Kubernetes API server: lists, informers and access reviews."""
