"""The filters by project, agent and date that the commands and the page share."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from math import inf
from typing import Self

from sqlalchemy import Select, func, or_, select

from bili_mitm.archive.schema import branches, conversations, entries
from bili_mitm.errors import BiliError
from bili_mitm.location import chosen_tenant
from bili_mitm.projects import repository_of

AGE = re.compile(r"(\d{1,6})([hdw])")
SECONDS = {"h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class Selection:
    """Which conversations are meant. With no field set it is false, and means all."""

    project: str = ""  # a repository, a client's name for its project, or the last part of a path
    agent: str = ""
    since: float = 0
    until: float = inf

    @classmethod
    def parse(
        cls, project: str = "", agent: str = "", since: str = "", until: str = "", *, local: bool | None = None
    ) -> Self:
        """From the user's words. Any folder of a `local` project stands for all of it, and a token's are not local."""
        project, agent = (text.encode(errors="replace").decode() for text in (project, agent))
        folder = os.path.expanduser(project.replace("\0", ""))  # noqa: PTH111 - it never raises
        is_relative = folder.partition(os.sep)[0] in (".", "..")
        if local or (local is None and not chosen_tenant()):
            project = repository_of(os.path.realpath(folder)) if is_relative or folder.startswith(os.sep) else project
        elif is_relative:
            raise BiliError("a token's project is not on this machine. Name it as its client does in x-bili-project.")
        start = _moment("since", since, days=0) if since else 0
        return cls(project, agent.lower(), start, _moment("until", until, days=1) if until else inf)

    def __bool__(self) -> bool:
        return self != Selection()

    def ids(self) -> Select[str]:
        """Of the conversations with this project and agent, whatever their date."""
        table = conversations.alias()
        query = select(table.c.id)
        if self.project:
            places, ending = (table.c.repository, table.c.project), os.sep + self.project
            endings = (func.substr(place, func.length(place) - len(ending) + 1) == ending for place in places)
            query = query.where(or_(*(place == self.project for place in places), *endings))
        if self.agent:
            query = query.where(func.lower(func.coalesce(func.nullif(table.c.agent, ""), table.c.wire)) == self.agent)
        return query

    def active_ids(self) -> Select[str]:
        """Of those among them that have a message in the period."""
        query = self.ids()
        if self.since or self.until < inf:
            own = branches.alias()
            dated = select(entries.c.ref).where(
                entries.c.branch == own.c.id, entries.c.time >= self.since, entries.c.time < self.until
            )
            active = select(own.c.conversation).where(own.c.updated >= self.since, dated.exists())
            query = query.where(query.selected_columns.id.in_(active))
        return query


def _moment(name: str, text: str, days: int) -> float:
    """An age, or so many days after the start of a local date."""
    if age := AGE.fullmatch(text.strip()):
        return max(0, time.time() - int(age[1]) * SECONDS[age[2]])
    with suppress(ValueError, OverflowError, OSError):
        return datetime.combine(date.fromisoformat(text.strip()) + timedelta(days), datetime.min.time()).timestamp()
    raise BiliError(f"--{name} takes a date such as 2026-12-31, or an age such as 12h, 30d or 8w, not {text!r}.")
