"""`bili ca status`."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

import certs
from bili_mitm import config
from bili_mitm.cli import terminal
from bili_mitm.config import Config
from bili_mitm.config.hosts import VERTEX_HOSTS, opened_hosts
from bili_mitm.daemon import ca, records
from bili_mitm.daemon.records import Record
from certs import Authority
from certs.installation import Holding, Survey, survey


class StoreStatus(msgspec.Struct):
    kind: str
    title: str
    installed: bool
    earlier: list[str]  # the names of this data folder's other CAs in it
    strangers: list[str]  # and those of other folders' CAs
    error: str | None


class Problem(msgspec.Struct):
    what: str
    fix: str


class Status(msgspec.Struct):
    name: str
    path: str
    sha256: str
    expires: str
    hosts: tuple[str, ...]
    installed: bool  # in any store
    reinstall_needed: bool
    stores: list[StoreStatus]
    problems: list[Problem]


def current(config_file: Path | None = None, domains: Sequence[str] = ()) -> Authority:
    """The CA that a proxy would sign with, made if need be."""
    return ca.quiet_authority(_hosts(config.load(config_file), domains))


def existing() -> Status | None:
    """For `bili doctor`: it makes no CA. None if there is no sound one yet."""
    authority = certs.locate(ca.folder(), _hosts(config.read().config, ()))
    return status(survey(authority)) if authority.is_sound() else None


def running() -> list[tuple[Record, Authority]]:
    pairs = [(record, Authority(Path(record.ca_file).parent)) for record in records.running()]
    return [(record, authority) for record, authority in pairs if authority.is_sound()]


def _hosts(settings: Config, domains: Sequence[str]) -> Sequence[str]:
    """A running proxy that was given more hosts than these has the CA that counts."""
    hosts = opened_hosts([*settings.mitm.domains, *domains])
    opened = (authority.facts().hosts for _, authority in running())
    return next((theirs for theirs in opened if set(hosts) <= set(theirs)), hosts)


def status(found: Survey) -> Status:
    authority, facts = found.authority, found.authority.facts()
    stores = [
        StoreStatus(
            holding.store.kind,
            holding.store.title,
            found.is_trusted_in(holding),
            found.earlier_in(holding),
            found.strangers_in(holding),
            holding.error or None,
        )
        for holding in found.holdings
    ]
    problems = [problem for holding in found.holdings for problem in _problems(found, holding)]
    return Status(
        facts.name,
        str(authority.cert_file),
        facts.sha256,
        terminal.timestamp(facts.expires.timestamp()),
        facts.hosts,
        installed=any(store.installed for store in stores),
        reinstall_needed=any(_shortfall(found, holding) for holding in found.holdings),
        stores=stores,
        problems=problems,
    )


def show(authority: Authority, *, as_json: bool) -> None:
    found = survey(authority)
    found.record()
    report = status(found)
    if as_json:
        terminal.print_json(report)
        return
    lines = [describe(authority), "", *(f"{store.title}: {_state(store)}" for store in report.stores)]
    lines += [f"problem: {problem.what}. To fix it: {problem.fix}" for problem in report.problems]
    if report.reinstall_needed:
        lines.append("A reinstall is needed. Launchers and `bili env` work without it.")
    elif any(store.installed or store.earlier for store in report.stores):
        lines.append("No reinstall is needed.")
    else:
        lines.append("It is not installed. Launchers and `bili env` do not need it to be.")
    print(terminal.plain("\n".join(lines)))


def describe(authority: Authority) -> str:
    facts = authority.facts()
    named = ", ".join(host for host in facts.hosts if host not in VERTEX_HOSTS)
    hosts = f"{named}, and REGION-aiplatform.googleapis.com for {len(VERTEX_HOSTS)} regions; also the names under these"
    return "\n".join(
        [
            f"{facts.name}, valid until {facts.expires.date()}",
            f"  File:       {terminal.plain(str(authority.cert_file))}",
            f"  SHA-256:    {facts.sha256}",
            textwrap.fill(
                hosts, 110, initial_indent="  Signs for:  ", subsequent_indent=" " * 14, break_on_hyphens=False
            ),
        ]
    )


def _state(store: StoreStatus) -> str:
    if store.error:
        return f"cannot be read: {store.error}"
    earlier = [f"holds the earlier {name}" for name in store.earlier]
    strangers = [f"holds {name}, of another user or data folder" for name in store.strangers]
    return "; ".join(["installed" if store.installed else "not installed", *earlier, *strangers])


def _problems(found: Survey, holding: Holding) -> Iterator[Problem]:
    title, fix = holding.store.title, f"bili ca install --store {holding.store.kind}"
    if holding.error and found.is_used(holding):
        yield Problem(f"a CA was installed in {title}, which cannot be read now", holding.error)
    elif shortfall := _shortfall(found, holding):
        yield Problem(f"in {title}, {shortfall}", fix)
    elif found.is_trusted_in(holding) and found.earlier_in(holding):
        yield Problem(f"{title} still holds an earlier CA", fix)


def _shortfall(found: Survey, holding: Holding) -> str | None:
    """Why a program that relies on this store would refuse the proxy, though a CA was installed there."""
    if holding.error or not found.is_used(holding) or found.is_trusted_in(holding):
        return None
    if found.name in holding.entries:
        return "the CA is only half installed"
    return ca.shortfall(found.authority, [found.own[name] for name in found.earlier_in(holding)])
