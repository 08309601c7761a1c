"""What Istio does to pods, and what stands behind its ServiceEntries."""
