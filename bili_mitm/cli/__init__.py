"""The `bili` command."""

import atexit
import gc
import io
import os
import sys

from bili_mitm import __version__
from bili_mitm.errors import BiliError


def main() -> None:
    atexit.register(gc.freeze)  # or Python takes the libraries apart on exit, which is a sixth of `bili sessions`
    if sys.argv[1:] == ["statusline"]:  # agents run it all the time, so it waits for no other import
        print_status_line()
        return
    from pathlib import Path

    from launchers import environment

    # Inside an agent's shell the proxy variables name bili itself, and must not be taken for the user's own proxy.
    if environment.UNDO in os.environ:
        own = environment.restored(os.environ)
        os.environ.clear()
        os.environ.update(own)
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 - there is none after `>&-`
    if isinstance(sys.stdout, io.TextIOWrapper):  # archived text may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _run()
        finally:
            sys.stdout.flush()  # left to Python's exit, a closed pipe would be reported as an exception
    except BiliError as error:
        sys.exit(f"bili: {error}")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more on exit
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"bili: {error}")  # a pipe breaks in `bili status | head`
    except KeyboardInterrupt:
        sys.exit(130)


def _run() -> None:
    from launchers import AGENTS

    # An agent's arguments must pass unparsed, and its start should not wait for typer to load.
    attach, passthrough, args = _launch_options(sys.argv[1:])
    if args and (args[0] in AGENTS or (args[0] == "run" and args[1:2] not in (["-h"], ["--help"]))):
        from bili_mitm.cli.launch import launch

        launch(args[0], args[1:], _attached(attach) if attach else (), passthrough=passthrough)
    # These two have nothing to parse, and typer takes longer to load than they take to run.
    elif sys.argv[1:] == ["--version"]:
        print_version()
    elif sys.argv[1:] == ["status"]:
        from bili_mitm.cli.proxies import status

        status()
    else:
        from bili_mitm.cli.app import app

        app()


def print_version() -> None:
    print(f"bili {__version__}")


def print_status_line() -> None:
    from bili_mitm import statusline

    if not os.path.isabs(data := os.environ.get("BILI_DATA_DIR", "")):  # noqa: PTH117
        from bili_mitm import paths

        data = str(paths.data_dir())
    statusline.show(statusline.line(data))


def _launch_options(args: list[str]) -> tuple[list[str], bool, list[str]]:
    """Any leading `--attach` and `--passthrough`, in any order, and the arguments after them."""
    attach, passthrough = list[str](), False
    while True:
        match args:
            case ["--passthrough", *rest]:
                passthrough = True
            case ["--attach", named, *rest]:
                attach.append(named)
            case [option, *rest] if option.startswith("--attach="):
                attach.append(option.partition("=")[2])
            case _:
                return attach, passthrough, args
        args = rest


def _attached(named: list[str]) -> tuple[int, ...]:
    from bili_mitm.cli import export

    return export.attached(named)
