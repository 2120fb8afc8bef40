"""`bili ui`."""

import json
import os
import sys
import webbrowser

from bili_mitm import config
from bili_mitm.cli import terminal
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon.lease import running_proxy
from bili_mitm.errors import BiliError
from bili_mitm.location import chosen_tenant


def run(named: str | None, *, link_only: bool, as_json: bool) -> None:
    if chosen_tenant():
        raise BiliError("the page of a token opens with that token, at /__bili/. For your own, unset BILI_TENANT.")
    place = f"/c/{_conversation(named)}" if named else "/"
    settings = config.load()
    proxy = running_proxy(settings.port, opened_hosts(settings.mitm.domains))  # the open page keeps it from going idle
    ticket = json.loads(proxy.call("POST", "/__bili/page/ticket"))["ticket"]
    link = f"{proxy.url}/__bili/#{place}?ticket={ticket}"
    if as_json:
        terminal.print_json({"url": link})
    elif not link_only and _open_in_browser(link):
        print(f"Opened {proxy.url}/__bili/ in your browser. If nothing appears, `bili ui --link` prints a link.")
    else:
        print(link, flush=True)
        print("The link works once, within five minutes.", file=sys.stderr)
        if "SSH_CONNECTION" in os.environ:
            forwarding = f"ssh -N -L {proxy.port}:{proxy.host}:{proxy.port} HOST"
            print(f"To open it on your own machine, first run there: {forwarding}", file=sys.stderr)


def _conversation(named: str) -> str:
    from bili_mitm.cli.opening import open_archive  # slow to load, and most calls name none

    with open_archive() as archive:
        return str(archive.store.branch(archive.ledger.head(named)).conversation)


def _open_in_browser(link: str) -> bool:
    """Over ssh, a browser would open on the far machine's screen. An editor that can do better sets BROWSER."""
    if "SSH_CONNECTION" in os.environ and "BROWSER" not in os.environ:
        return False
    os.environ.pop("TERM", None)  # or Python would settle for a text browser, which cannot run the page
    return webbrowser.open(link)
