"""`bili status` and `bili stop`."""

from bili_mitm import paths
from bili_mitm.accounting import quota
from bili_mitm.accounting.figures import quota_in_full
from bili_mitm.cli import terminal
from bili_mitm.cli.summary import figures
from bili_mitm.daemon import control, records, state
from bili_mitm.daemon.launch import Tally


def status(*, as_json: bool = False) -> None:
    proxies, config = [state.of(record) for record in records.running()], paths.config_file()
    windows = quota.load(paths.data_dir())
    if as_json:
        places = {"config_file": config, "config_exists": config.exists(), "data_folder": paths.data_dir()}
        used = [window.public() for window in windows]
        terminal.print_json({"running": bool(proxies), "proxies": proxies, "quota": used} | places)
        return
    if not proxies:
        print("bili is not running. Launching an agent starts it, as `bili claude` does, and so does `bili start`.")
    for proxy in proxies:
        where = "background" if proxy.background else "foreground"
        where += (f", {proxy.workers} workers" if proxy.workers > 1 else "") + (", TLS" if proxy.tls else "")
        print(f"bili {proxy.version} is running at {proxy.url} (pid {proxy.pid}, {where})")
        if not proxy.same_database:
            print("  its BILI_DATABASE_URL differs from this shell's, whose commands and launches use another archive")
        if proxy.token_holders.requests:
            print(f"  with a token: {outcome(proxy.token_holders)}")
        print(f"  {'without a token' if proxy.token_holders.requests else 'in all'}: {outcome(proxy.total)}")
        for launch in proxy.launches:
            who = f"{launch.agent} in {launch.project} (pid {launch.pid})"
            print(terminal.plain(f"  {who if launch.agent else 'programs under `bili env`'}: {outcome(launch.tally)}"))
        for problem in dict.fromkeys([*proxy.total.problems, *proxy.token_holders.problems]):
            print(f"  problem: {terminal.plain(problem)}")
    for line in quota_in_full(windows):
        print(line)
    print(
        f"config for launches from this shell: {config}{'' if config.exists() else ' (absent, so the defaults apply)'}"
    )
    if records.database_id():
        print(f"archive: the database in BILI_DATABASE_URL\nlog: {paths.data_dir()}")
    else:
        print(f"archive and log: {paths.data_dir()}")


def stop() -> None:
    running = records.running()
    if not running:
        print("bili is not running.")
    for record in running:
        try:
            launched = state.launches(record)
        except records.ProxyError:  # a proxy that hangs is stopped all the same
            launched = []
        control.stop(record)
        agents = sum(bool(launch.agent) for launch in launched)
        again = f" It starts again for {terminal.count(agents, 'running agent')}." if agents else ""
        print(f"Stopped the proxy at {record.url}.{again}")
        if len(launched) > agents:
            print("Programs under `bili env` have no proxy now: run `bili env` again, or `bili env --unset`.")


def outcome(tally: Tally) -> str:
    return figures(tally) if tally.requests else "no model request yet"
