"""The `scrapeplan` command. Each command parses its flags, calls the library and prints."""

import sys

from scrapeplan.pipeline import garbage_collection


def main(arguments: list[str] | None = None) -> None:
    """Runs the command line, with Python's garbage collector paused for speed."""
    with garbage_collection.gc_paused():
        # Imported here, since the collector would add a tenth to the time of the imports.
        from scrapeplan.cli import running

        running.run(sys.argv[1:] if arguments is None else arguments)
