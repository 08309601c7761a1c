"""Text as data: YAML and JSON documents, durations, and the models that users write."""
