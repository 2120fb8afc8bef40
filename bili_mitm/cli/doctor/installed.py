"""What bili has put on this machine: the CA, plugins and the service."""

from collections.abc import Iterator

from bili_mitm.cli import ca_status
from bili_mitm.cli.doctor.findings import Finding, Level
from bili_mitm.daemon import ca, records
from bili_mitm.plugins import health


def authority() -> Iterator[Finding]:
    signing = [record for record, _ in ca_status.running()]
    for record in records.running():
        if record not in signing:
            detail = f"the CA of the proxy at {record.url} is missing, damaged or about to expire"
            yield Finding(Level.PROBLEM, detail, "Run `bili stop`. The next launch makes a new CA.")
    if status := ca_status.existing():
        stores = ", ".join(store.title for store in status.stores if store.installed)
        trusted = f"installed in {stores}" if stores else "in no trust store, which launchers do not need"
        yield Finding(Level.OK, f"{status.name}, valid until {status.expires[:10]}; {trusted}")
        yield from (Finding(Level.WARNING, problem.what, problem.fix) for problem in status.problems)
    elif any(ca.folder().glob("ca-*")):
        detail = "none is sound for the configured hosts, so the next launch makes a new one"
        yield Finding(Level.WARNING, detail, "If you had installed it in a trust store, run `bili ca install` again.")
    else:
        yield Finding(Level.OK, "none yet; the first launch makes it")


def plugins() -> Iterator[Finding]:
    if not (installed := [found for found in health.findings() if found.installed]):
        yield Finding(Level.OK, "no plugin and no service is installed")
    for found in installed:
        yield from (Finding(Level.PROBLEM, f"{found.subject}: {each.what}", each.fix) for each in found.problems)
        if not found.problems:
            yield Finding(Level.OK, f"{found.subject}: {found.summary}")
