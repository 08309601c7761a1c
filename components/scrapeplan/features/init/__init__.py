"""The project that `init` writes. Each file in templates/ is named as its result, plus `.in`."""
