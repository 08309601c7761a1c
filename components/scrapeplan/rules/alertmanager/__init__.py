"""The way of an alert from its rule to a receiver."""
