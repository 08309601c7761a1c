"""A Pulumi project's stack files and state."""
