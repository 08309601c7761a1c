"""Plans as Pulumi resources. Nothing is decided here."""
