"""A proxy in which a test can make any stage fail."""

from contextlib import contextmanager

from tests.faults import saboteur
from tests.scene import Bili


class Sabotaged(Bili):
    program = saboteur.__file__

    def start(self, port):
        self.set_trap("")
        return super().start(port)

    def settle(self, **options):
        if not self.trap[-1:].isdigit():  # or the very work that this waits for may kill the proxy
            super().settle(**options)

    def set_trap(self, trap):
        self.trap = trap
        (self.folder / "trap").write_text(trap)

    @contextmanager
    def bug_in(self, stage):
        self.set_trap(f"{stage}:bug")
        try:
            yield
        finally:
            self.set_trap("")
