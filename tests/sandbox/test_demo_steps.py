import signal
from contextlib import suppress
from types import SimpleNamespace

import pytest

from sandbox import demo
from tests.builders import rows


@rows("code", it_fails=255, it_finishes=0, it_dies=130)
def test_ctrl_c_ends_the_demo_whatever_the_command_makes_of_it(code):
    def run(_command):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return code

    with pytest.raises(KeyboardInterrupt):
        demo._run(SimpleNamespace(run=run), "pulumi up")
