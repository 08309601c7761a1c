import gc

from scrapeplan.cli import long_running
from scrapeplan.pipeline import garbage_collection


def test_the_collector_pauses_except_in_commands_that_run_for_ever():
    with garbage_collection.gc_paused():
        in_a_command = gc.isenabled()
        with long_running.until_terminated():
            while_watching = gc.isenabled()
    assert (in_a_command, while_watching, gc.isenabled()) == (False, True, True)
