"""Each step from a monitor to its targets, and the one that fails. Nothing here reads or prints."""
