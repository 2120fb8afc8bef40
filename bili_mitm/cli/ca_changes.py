"""`bili ca install`, `uninstall` and `rotate`. Nothing is run that has not been shown and agreed to."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import certs
from bili_mitm.cli import ca_status, terminal
from bili_mitm.cli.consent import ask, show
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import ca, state
from bili_mitm.daemon.records import Record
from bili_mitm.errors import BiliError
from bili_mitm.plugins import plans
from certs import Authority
from certs.installation import Change, Holding, Survey, survey
from certs.stores import Command, StoreError
from launchers.plugins import CA_FILE, PLUGINS

type Plan = Callable[[Survey], list[Change]]


def install(authority: Authority, kinds: Collection[str], *, agreed: bool, dry_run: bool) -> None:
    _refuse_sudo()
    found = survey(authority)
    show(ca_status.describe(authority), "")
    chosen = found.of_kinds(kinds)
    show(*(f"Skipping {holding.store.title}: {holding.error}." for holding in chosen if holding.error))
    if not (readable := [holding for holding in chosen if not holding.error]):
        raise BiliError(
            "found no trust store to install the CA in. `bili env` needs none, and `bili ca path` gives the file."
        )
    show(*(f"Already installed in {holding.store.title}." for holding in readable if found.is_trusted_in(holding)))
    if _carry_out(found, lambda now: now.installing(now.of_kinds(kinds)), agreed=agreed, dry_run=dry_run):
        show("Installed. Restart the programs that should trust it. `bili ca uninstall` takes it out again.")
    for record, theirs in ca_status.running():
        if unopened := ", ".join(sorted(set(authority.facts().hosts) - set(theirs.facts().hosts))):
            show(f"The proxy at {record.url} does not open {unopened} until it is restarted.")


def uninstall(kinds: Collection[str], *, strangers: bool, agreed: bool, dry_run: bool) -> None:
    _refuse_sudo()
    found = survey(ca.quiet_authority(opened_hosts()))  # any CA will do, so a broken config is no obstacle
    chosen = found.of_kinds(kinds)

    def plan(now: Survey) -> list[Change]:
        return now.uninstalling(now.of_kinds(kinds), strangers=strangers)

    if _carry_out(found, plan, agreed=agreed, dry_run=dry_run):
        show("Uninstalled. The key stays for the launchers; `bili ca rotate` replaces it.")
    elif not any(map(found.is_used, chosen)) and not plan(found):
        show("The CA is not installed.")
    for holding in () if strangers else chosen:
        if names := ", ".join(found.strangers_in(holding)):
            show(f"Left {names} in {holding.store.title}: another user's or data folder's. --all removes such CAs.")
    _refuse_unreadable(found, chosen)


def rotate(authority: Authority, *, agreed: bool, force: bool) -> None:
    _refuse_sudo()
    # One that is elsewhere was given with --ca-dir, and other machines sign with it too.
    running = [(record, theirs) for record, theirs in ca_status.running() if theirs.folder.parent == ca.folder()]
    if not force and (agents := sum(_agents(record) for record, _ in running)):
        raise BiliError(
            f"the new CA would cut off {terminal.count(agents, 'running agent')}, which `bili status` lists. "
            "Rotate once they have ended, or add --force."
        )
    show(ca_status.describe(authority), "", "This deletes its key for good, and that of every earlier CA.")
    ask("Rotate?", agreed=agreed, otherwise="stopped")
    certs.rotate(ca.folder(), [authority, *(theirs for _, theirs in running)], _bundles())
    loopback = ca.loopback_authority()
    certs.rotate(loopback.folder.parent, [loopback], _bundles())
    show("", "The new CA is " + ca_status.describe(authority), "")
    show(*(f"The proxy at {record.url} uses a new key from its next connection on." for record, _ in running))
    show("Restart the programs that have loaded the old CA, such as editors and agents with the plugin.")
    found = survey(authority)
    if _carry_out(found, lambda now: now.installing(list(filter(now.is_used, now.holdings))), agreed=agreed):
        show("Installed in place of the old one.")
    _refuse_unreadable(found, found.holdings)


def _bundles() -> list[Path]:
    """Those of `bili env` and of the plugins, which a program reads before bili could bring them up to date."""
    plugins = (plans.plugin_for(name).folder / CA_FILE for name in PLUGINS)
    return [*ca.folder().glob("env-*.pem"), *filter(Path.exists, plugins)]


def _agents(record: Record) -> int:
    """The launch of `bili env` has the proxy's own pid, and never ends."""
    return sum(bool(launch.agent) for launch in state.launches(record))


def _carry_out(found: Survey, plan: Plan, *, agreed: bool, dry_run: bool = False) -> bool:
    """Whether anything was changed. A store that fails does not stop the others, and each is read again after."""
    found.record()
    try:
        changes = plan(found)
        for change in changes:
            show(f"For {change.store.title}:", *(f"  {shlex.join(_words(command))}" for command in change.commands))
        if dry_run or not changes:
            return False
        ask("Run these commands?", agreed=agreed, otherwise="stopped")
        failures = {change.store.title: _run(change.commands) for change in changes}
        after = survey(found.authority)
        after.record()
        for change in plan(after):
            title = change.store.title
            failures[title] = failures.get(title) or "the commands ran, but did not have their effect"
    except StoreError as error:
        raise BiliError(terminal.plain(str(error))) from error
    if lines := [f"could not change {title}: {why}." for title, why in failures.items() if why]:
        raise BiliError(terminal.plain("\n      ".join([*lines, "`bili ca status` shows how things stand."])))
    return True


def _run(commands: Sequence[Command]) -> str | None:
    """Why it stopped, if it did. The commands keep the terminal, at which they may ask for a password."""
    for words in map(_words, commands):
        if not shutil.which(words[0]):
            return f"there is no {words[0]} here. Run the commands above yourself, as root where they say sudo"
        if status := subprocess.run(words).returncode:
            return f"`{shlex.join(words)}` ended with status {status}"
    return None


def _words(command: Command) -> tuple[str, ...]:
    if not command.needs_root or os.geteuid() == 0:
        return command.words
    return (next(filter(shutil.which, ("sudo", "doas")), "sudo"), *command.words)


def _refuse_sudo() -> None:
    if "ca" in os.environ.get("SUDO_COMMAND", "").split() and os.geteuid() == 0:
        raise BiliError("run this without sudo, or it takes root's CA for yours. bili uses sudo where it has to.")


def _refuse_unreadable(found: Survey, holdings: Sequence[Holding]) -> None:
    for holding in holdings:
        if holding.error and found.is_used(holding):
            raise BiliError(terminal.plain(f"a CA is still in {holding.store.title}: {holding.error}."))
