"""Finding a repository's entry points and environments, and those that a change touches."""
