"""The `input/*` checks: objects that the API server would refuse."""
