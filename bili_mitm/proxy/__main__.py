"""The background proxy that launchers start: `python -P -m bili_mitm.proxy [--port N] [--handover | --service]`."""

import argparse
import sys

from msgspec import structs

from bili_mitm import config
from bili_mitm.daemon import shared_port
from bili_mitm.daemon.handover import FLAG, Handover
from bili_mitm.errors import BiliError
from bili_mitm.proxy import server


def main() -> None:
    parser = argparse.ArgumentParser(description="Run bili's proxy until it is idle.")
    parser.add_argument("--port", type=int, help="the port to try first")
    parser.add_argument(FLAG, action="store_true", help="take the port and a launch from standard input")
    parser.add_argument("--service", action="store_true", help="take the port over, and never go idle")
    options = parser.parse_args()
    try:
        settings = config.load()
        settings = settings if options.port is None else structs.replace(settings, port=options.port)
        if options.service:
            server.run(settings, handover=shared_port.take_over(settings.port))
        else:
            server.run(settings, background=True, handover=Handover.receive() if options.handover else None)
    except BiliError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
