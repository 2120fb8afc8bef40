"""`python -m editing JOURNAL` takes a plugin out of its agent's config, when bili is no longer there to do it."""

import fcntl
import sys
from pathlib import Path

from . import journal


def main() -> None:
    file = Path(sys.argv[1])
    with file.with_suffix(".lock").open("a") as lock:  # an agent starts its hooks and its MCP server together
        fcntl.flock(lock, fcntl.LOCK_EX)
        journal.undo(file)


if __name__ == "__main__":
    main()
