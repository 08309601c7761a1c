"""The pods, Services and monitors that operators such as CloudNativePG make."""
