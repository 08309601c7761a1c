"""The `policy/*` checks: violations of the rules in the setting `policies`."""
