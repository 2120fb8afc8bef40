"""The milliseconds that bili adds to a request, beside those that bare mitmproxy adds in the same run.

Each body goes straight to a provider that answers at once, through mitmproxy and through bili. "Added" is the median
of the paired differences, over requests that each add one exchange. The goal is no more than mitmproxy adds, plus 2 ms
below 5 MB, plus the time that it takes to unpack a compressed body.
"""

import argparse
import statistics
import tempfile
import time
from itertools import product

from bench.histories import WIRES
from bench.rig import Rig
from mitmproxy.net import encoding

from bili_mitm.proxy.transport import bodies

ALLOWANCE, LARGE = 2, 5e6  # milliseconds beyond mitmproxy's, for a history of fewer bytes than this


def unpacking(body, coding):
    """In milliseconds."""
    began = time.perf_counter()
    bodies.decoded(body, coding)
    return (time.perf_counter() - began) * 1000


def measure(history, coding, turns, direct, bare, bili):
    """The milliseconds that mitmproxy adds, that bili adds, and that unpacking takes."""
    headers = {} if coding == "identity" else {"content-encoding": coding}
    added = []
    for _ in range(turns + 1):
        body, times = encoding.encode(history.body(), coding), []
        for client in (direct, bare, bili):
            times.append(client.post(history, body, **headers)[0])
            time.sleep(0.05)
        time.sleep(0.3 if added else 0.3 + history.size / 4e6)  # bili indexes while a model would be thinking
        added.append((times[1] - times[0], times[2] - times[0], unpacking(body, coding)))
        history.grow()
    return [statistics.median(column) for column in zip(*added[1:], strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wires", nargs="+", default=list(WIRES), choices=WIRES)
    parser.add_argument("--modes", nargs="+", default=["base-url", "connect"], choices=["base-url", "connect"])
    parser.add_argument("--codings", nargs="+", default=["identity"], choices=["identity", "gzip", "zstd"])
    parser.add_argument("--sizes", nargs="+", type=float, default=[5e4, 5e5, 5e6, 2e7], help="bytes of history")
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    print("| Wire | Mode | Body | " + " | ".join(f"{size / 1e6:g} MB" for size in args.sizes) + " |")
    print("|---|---|---|" + "--:|" * len(args.sizes))
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        clients = {mode: (rig.direct(mode), rig.to_bare(mode), rig.to_bili(mode)) for mode in args.modes}
        for wire, mode, coding in product(args.wires, args.modes, args.codings):
            cells = []
            for size in args.sizes:
                history = WIRES[wire]().grow_to(size - args.turns * 2500)
                bare, bili, unpack = measure(history, coding, args.turns, *clients[mode])
                goal = bare + unpack + (ALLOWANCE if size < LARGE else 0)
                cell = f"{bili:.1f} / {bare:.1f} / {goal:.1f}"
                cells.append(cell if bili <= goal else f"**{cell}**")
            print(f"| {wire} | {mode} | {coding} | {' | '.join(cells)} |", flush=True)
        assert not rig.stats()["problems"], rig.stats()["problems"]
    print("Each cell is bili / bare mitmproxy / the goal, in added milliseconds. Bold misses the goal.")


if __name__ == "__main__":
    main()
