"""Everything that was read, as immutable, indexed data."""
