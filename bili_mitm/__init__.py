"""bili: a context-compression proxy for coding agents. The names of `bili_mitm.capsule` can be imported from here."""

from importlib import import_module
from importlib.util import find_spec

__version__ = "0.2.0"

TYPE_CHECKING = False  # every launch imports this file, and should not wait for `typing` or the library
if TYPE_CHECKING:
    from bili_mitm.capsule import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # `from bili_mitm import paths` asks here before it looks for the module.
        if name[0] != "_" and not find_spec(f"{__name__}.{name}"):
            capsule = import_module("bili_mitm.capsule")
            if name in capsule.__all__:
                return getattr(capsule, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
