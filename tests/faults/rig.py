"""A proxy in which a test can make any stage fail."""

from contextlib import contextmanager

from tests.faults import saboteur
from tests.proxy.transport.running import Proxy
from tests.scene import Bili

PRELUDE = f"import runpy; runpy.run_path({saboteur.__file__!r}, run_name='__main__')\n"


class Sabotaged(Bili):
    def start(self, port):
        self.set_trap("")
        return Proxy(self.folder, env=self.env, prelude=PRELUDE)

    def settle(self, **_):
        """Never, as a trap may be sprung by the very work that this would wait for."""

    def set_trap(self, trap):
        (self.folder / "trap").write_text(trap)

    @contextmanager
    def bug_in(self, stage):
        self.set_trap(f"{stage}:bug")
        try:
            yield
        finally:
            self.set_trap("")
