"""`bili forget` and `bili prune`."""

import getpass
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bili_mitm.archive import Archive, tenants
from bili_mitm.cli import consent, progress, terminal
from bili_mitm.cli.opening import chosen_location
from bili_mitm.cli.reports import chosen
from bili_mitm.errors import BiliError
from bili_mitm.export.lookup import originals_at
from bili_mitm.forgetting import deletion, plans, secrets
from bili_mitm.forgetting.plans import Loss, Plan
from bili_mitm.forgetting.redaction import Redaction
from bili_mitm.location import chosen_tenant, folder_of

AGE = re.compile(r"(\d{1,6})([hdw]?)")
SECONDS = {"h": 3600, "d": 86400, "w": 7 * 86400, "": 86400}
MESSAGES = re.compile(r"(m\d+(?:-m?\d+)?)(?:@(.+))?")  # a conversation's id is hexadecimal, so it has no m
BEYOND_REACH = (
    "The agent's own log and its live messages still hold it, as may exports and backups, and the provider has seen it."
    " If it is a credential, revoke it."
)


def forget(named: list[str], match: str | None, session: str | None, *, agreed: bool) -> None:
    refs = list(filter(None, map(MESSAGES.fullmatch, named)))
    if "" in (*named, session):
        raise BiliError("an id cannot be empty. `bili sessions` lists them.")
    if bool(named) == (match is not None) or (refs and len(named) > 1):
        raise BiliError("give the ids of conversations, or one ref such as m00012, or --match with a text.")
    if session is not None and not refs:
        raise BiliError("--session says whose message a ref such as m00012 names. --match looks in all conversations.")
    with _opened() as archive:
        if match is not None:
            _redact(archive, secrets.of_text(_typed() if match == "-" else match), agreed=agreed)
        elif refs:
            ref, subagent = refs[0].groups()
            conversation = chosen(archive, subagent or session, "forget in").id
            with archive.database.reading():
                originals = originals_at(archive, archive.ledger.head(conversation), ref)
                secret = secrets.of_messages(archive, conversation, originals)
            _redact(archive, secret, agreed=agreed)
        else:
            conversations = {archive.store.branch(archive.ledger.head(name)).conversation for name in named}
            plan = plans.forgetting(archive, conversations)
            _delete(archive, plan, lambda: plans.forgetting(archive, conversations), agreed=agreed)


def prune(older_than: str, *, agreed: bool) -> None:
    if not (age := AGE.fullmatch(older_than)):
        raise BiliError(f"--older-than takes an age such as 12h, 30d or 8w, not {older_than!r}.")
    before = max(0, time.time() - int(age[1]) * SECONDS[age[2]])
    with _opened() as archive:
        plan = plans.pruning(archive, before)
        _delete(archive, plan, lambda: plans.pruning(archive, before, plan.conversations), agreed=agreed)


@contextmanager
def _opened() -> Iterator[Archive]:
    with deletion.opened(chosen_location()) as archive:
        yield archive
    folder = folder_of(chosen_tenant())
    for copy in sorted(folder.glob("damaged-*")):
        print(f"{copy} was set aside earlier and is not changed. Delete it yourself.")
    if archive.location != folder and tenants.has_archive(folder):
        print(f"The SQLite archive in {folder} is not changed. With BILI_DATABASE_URL unset, this command works there.")


def _delete(archive: Archive, shown: Plan, planned: Callable[[], Plan], *, agreed: bool) -> None:
    if shown.losses:
        print("This deletes, for good:", *map(_line, shown.losses), sep="\n", flush=True)
        consent.ask("Delete?", agreed=agreed, otherwise="nothing was deleted")
    with progress.working("Deleting"):
        losses = deletion.carry_out(archive, planned).losses
    heirs = {loss.conversation: loss.heirs for loss in shown.losses}
    if continued := [loss for loss in losses if loss.heirs - heirs.get(loss.conversation, loss.heirs)]:
        print("Another conversation has continued these meanwhile:", *map(_line, continued), sep="\n")
    deleted = terminal.count(len(losses), "conversation")
    print(f"Forgot {deleted}. An agent that resumes one sends it again." if losses else "Nothing to delete.")
    if losses:
        _print_leftovers(archive)


def _print_leftovers(archive: Archive) -> None:
    if archive.space.leftovers:
        print(archive.space.leftovers)


def _line(loss: Loss) -> str:
    kept = f"; {loss.kept} stay for {', '.join(sorted(loss.heirs))}, which continues it" if loss.heirs else ""
    title = terminal.plain(loss.title) or "(no title)"
    return f"  {loss.conversation}  {title}  ({terminal.count(loss.deleted, 'message')}{kept})"


def _typed() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("The text to forget (not shown): ")
    return sys.stdin.buffer.read().decode(errors="surrogateescape")


def _redact(archive: Archive, secret: secrets.Secret, *, agreed: bool) -> None:
    with progress.working("Reading the archive"):
        redaction = Redaction(archive, secret)
        others = redaction.other_texts()
    if not (redaction.originals_found or others):
        deletion.resume(archive)
        print("The archive does not hold that text, so nothing was changed. Capitals and spaces count.")
        return
    titles = archive.ledger.titles(list(redaction.messages))
    consent.show("This removes it for good, from these and from all that is stored later. The conversations stay:")
    for name, count in sorted(redaction.messages.items()):
        title = secret.without_pieces(titles.get(name, "")) or "(no title)"
        consent.show(f"  {name}  {title}  ({terminal.count(count, 'message')})")
    if others:
        consent.show(f"  and {terminal.count(others, 'other text')}: folds, titles and summaries")
    consent.ask("Remove?", agreed=agreed, otherwise="nothing was removed")
    with progress.working("Removing"):
        redaction.carry_out()
    print(f"Removed it from the archive. {BEYOND_REACH}")
    _print_leftovers(archive)
