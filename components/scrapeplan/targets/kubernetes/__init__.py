"""What Kubernetes' controllers do: they give workloads pods, and Services endpoints."""
