"""Folds, first sights, streams, the tunnel, memory, disk and bystanders, each beside its yardstick in the same run."""

import argparse
import json
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import archives, bystanders
from bench.histories import Anthropic
from bench.rig import Client, Rig

MB = 1_000_000


def row(what, figure):
    print(f"| {what} | {figure} |", flush=True)


def resident(rig):
    return f"{rig.bili.memory_info().rss / MB:.0f} MB"


def settle(rig):
    """Until the index has caught up."""
    while rig.bili.cpu_percent(interval=0.5) > 5:
        pass


def event_delays(client, events):
    """The milliseconds from the provider's sending each event to the client's reading it."""
    lines = client.start(Anthropic(), **{"x-events": str(events)})
    return [(time.monotonic() - json.loads(line[5:])["sent"]) * 1000 for line in lines if b'"sent"' in line]


def streams(connect, count, events=150):
    with ThreadPoolExecutor(count) as pool:
        delays = [
            delay for found in pool.map(lambda _: event_delays(connect(), events), range(count)) for delay in found
        ]
    return statistics.median(delays), statistics.quantiles(delays, n=100)[-1]


def added_delay(rig, count, meanwhile=None):
    direct = streams(lambda: rig.direct("base-url"), count)
    other = threading.Timer(0.3, meanwhile or (lambda: None))
    other.start()
    through = streams(rig.to_bili, count)
    other.join()
    return f"median {through[0] - direct[0]:.2f} ms, p99 {through[1] - direct[1]:.1f} ms"


def folds(rig):
    history, client, times = Anthropic().grow_to(5 * MB), rig.to_bili(), {False: [], True: []}
    client.post(history)
    while len(times[True]) < 3:
        settle(rig) if not times[False] else time.sleep(0.1)
        history.grow()
        before = rig.stats()["folds"]
        elapsed = client.post(history)[0]
        times[rig.stats()["folds"] > before].append(elapsed)
    ordinary, folding = (statistics.median(times[folded]) for folded in (False, True))
    row("A request that folds, at 5 MB", f"{folding:.0f} ms, {folding / ordinary:.1f} times an ordinary one")


def large_history(rig):
    history, seen = Anthropic().grow_to(20 * MB), []
    body = history.body()
    delay = added_delay(rig, 1, lambda: seen.append(rig.to_bili().post(history, body)[0]))
    row("First sight of 20 MB", f"{seen[0] / 1000:.2f} s; delay added to another stream meanwhile: {delay}")
    settle(rig)
    client = rig.to_bili()
    for _ in range(20):
        history.grow()
        client.post(history)
    row("Memory at 20 MB histories", resident(rig))
    rig.restart_bili()
    size = sum(file.stat().st_size for file in (rig.folder / "data").glob("archive*"))
    row("Disk, index included", f"{size / history.text:.2f} times the text")
    history.grow()
    row("The same 20 MB after a restart", f"{rig.to_bili().post(history)[0] / 1000:.2f} s")


def tunnel(rig, megabytes):
    def download():
        connection = Client(rig.plain, through=rig.port).connection
        connection.request("GET", f"/{megabytes}")
        response = connection.getresponse()
        while response.read(1 << 20):
            pass

    before = resident(rig)
    delay = added_delay(rig, 1, download)
    row(
        f"While {megabytes} MB pass the tunnel",
        f"delay added to a stream: {delay}; memory {before}, then {resident(rig)}",
    )


def many_conversations(rig, count):
    client, readings, sizes = rig.to_bili(), Anthropic().readings, []
    for number in range(1, count + 1):
        history = Anthropic()
        history.readings = readings
        client.post(history.grow_to(60_000))
        sizes += [resident(rig)] if number % (count // 4) == 0 else []
    row(f"Memory by quarters over {count} conversations", ", ".join(sizes))


def beside_heavy_work(archive_size, history_size, only):
    with tempfile.TemporaryDirectory() as folder:
        archives.fill(Path(folder) / "data", archive_size)
        with Rig(folder) as rig:
            for case, figures in bystanders.cases(rig, settle, history_size, only):
                row(f"Bystanders' median during {case}", figures)
            assert not rig.stats()["problems"], rig.stats()["problems"]  # a request that failed open did not wait


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=1000)
    parser.add_argument("--download", type=int, default=1000, help="megabytes")
    parser.add_argument("--archive", type=int, default=1000, help="megabytes that are stored beside the bystanders")
    parser.add_argument("--history", type=int, default=20, help="megabytes in the conversation that disturbs them")
    parser.add_argument("--bystanders", nargs="?", const="", metavar="WORD", help="only their cases, or those so named")
    args = parser.parse_args()
    print("| What | Measured |\n|---|---|")
    beside_heavy_work(args.archive * MB, args.history * MB, args.bystanders or "")
    if args.bystanders is not None:
        return
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        row("Memory, idle", resident(rig))
        large_history(rig)
        row("Delay added to a streamed event", added_delay(rig, 1))
        row("The same with 32 conversations at once", added_delay(rig, 32))
        tunnel(rig, args.download)
        folds(rig)
        many_conversations(rig, args.conversations)
        assert not rig.stats()["problems"], rig.stats()["problems"]


if __name__ == "__main__":
    main()
