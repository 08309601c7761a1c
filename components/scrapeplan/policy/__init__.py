"""A platform's rules for monitors. The plan, `check` and the CrossGuard pack share them."""
