"""What Argo CD would apply."""
