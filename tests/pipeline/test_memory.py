import gc

from scrapeplan.cli import following
from scrapeplan.pipeline import memory


def test_the_collector_pauses_except_in_commands_that_run_for_ever():
    with memory.gc_paused():
        in_a_command = gc.isenabled()
        with following.until_terminated():
            while_watching = gc.isenabled()
    assert (in_a_command, while_watching, gc.isenabled()) == (False, True, True)
