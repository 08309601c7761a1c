"""The addresses behind a URL, a host or an IP, as a pure function of an inventory."""
