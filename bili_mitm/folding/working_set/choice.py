"""Chooses the paths, commands and current lines of files that the work is most likely to need again.

Blocks say what happened, and never change. This says what is still in use, and is made anew at every fold. A name
is never listed bare: it comes with the line that declares it, or in the code around a use. Whatever promises most for
its tokens is taken next, until nothing is left that repays them.
"""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from bili_mitm import wording
from bili_mitm.folding.layout import Budget
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.tool_use import calls, shell
from bili_mitm.folding.tool_use.edits import DECLARATION
from bili_mitm.folding.working_set import files, odds
from bili_mitm.folding.working_set.evidence import SHORTEST_NAME, TELLING_LINE, Step, names_in, recent_steps
from bili_mitm.folding.working_set.files import Excerpt
from bili_mitm.items import Kind, estimate_tokens, message_ref
from bili_mitm.wording import names

LEAST_ODDS = 0.00024  # of being needed, for each token
RUN_WORTH, DECLARED = 4, 1.5  # of a run that is quoted and of a name's declaration, where any use of a name is worth 1
LOOKUPS = ("search_context", "decompress")
LOOKUP_AGE, MOST_LOOKUPS = 60, 4  # so many lookups within so many replies halve the odds that are asked for
LEAST_RUN, LONGEST_RUN = 4, 10  # lines. Between these, a run ends at a blank one.
COMMAND_CHARS, SAME_PROGRAM = 240, 3
HEADING_TOKENS, GAP_TOKENS = 12, 1
# A source file or a document in some folder, but not as a diff writes it.
SOURCE = re.compile(
    r"(?![ab]/).+/[\w.-]+\.(?:md|json|toml|ya?ml|sql|sh|py|go|[cm]?[jt]sx?|rs|[ch](?:pp)?|cs|java|kt|rb|php|swift)"
)
SPENT = re.compile(r"\d{6}|\.\.\w")  # the address of one comment or run, or a range of commits
JOINT = re.compile(r"[./]")
GAP = "…"


class Candidate(Struct, frozen=True):
    """A path or a command, or else some lines of an excerpt."""

    step: Step
    names: Iterable[str]
    text: str = ""
    is_path: bool = False
    excerpt: Excerpt | None = None
    lines: range = range(0)
    odds: float = 0  # that its lines are quoted
    weight: float = 1  # of its names


@dataclass
class Choice:
    wanted: dict[str, float]  # the odds of each name that is not yet shown
    room: float
    texts: list[Candidate] = field(default_factory=list)
    lines: dict[Excerpt, set[int]] = field(default_factory=dict)
    paths: set[str] = field(default_factory=set)  # of the files that have a heading

    def tokens(self, candidate: Candidate) -> float:
        excerpt = candidate.excerpt
        if not excerpt:
            return estimate_tokens(candidate.text) + 1
        chosen = self.lines.get(excerpt, ())
        heading = 0 if excerpt.path in self.paths else HEADING_TOKENS + estimate_tokens(excerpt.path)
        text = "\n".join([excerpt.lines[at] for at in candidate.lines if at not in chosen])
        return heading + GAP_TOKENS + estimate_tokens(text)

    def promise(self, candidate: Candidate) -> float:
        """Its odds for each token. A file's heading is shared by all its lines, so it does not count against one."""
        gain = candidate.odds + candidate.weight * sum([self.wanted.get(name, 0) for name in candidate.names])
        heading = candidate.excerpt and candidate.excerpt.path not in self.paths
        return gain / (self.tokens(candidate) - (HEADING_TOKENS if heading else 0))

    def take(self, candidate: Candidate) -> None:
        self.room -= self.tokens(candidate)
        shown = list(candidate.names)
        if excerpt := candidate.excerpt:
            self.lines.setdefault(excerpt, set()).update(candidate.lines)
            self.paths.add(excerpt.path)
            shown.append(excerpt.path)
        else:
            self.texts.append(candidate)
        for name in with_pieces(shown):
            self.wanted.pop(name, None)

    def fill(self, candidates: Sequence[Candidate], least: float) -> None:
        queue = [(-promise, at) for at, each in enumerate(candidates) if (promise := self.promise(each)) >= least / 2]
        heapq.heapify(queue)
        while queue:
            candidate = candidates[at := heapq.heappop(queue)[1]]
            promise = self.promise(candidate)  # what was taken meanwhile may show the same names
            if queue and least <= promise < -queue[0][0]:
                heapq.heappush(queue, (-promise, at))
            elif promise >= least and self.tokens(candidate) <= self.room:
                self.take(candidate)


def working_set(shape: Shape, budget: Budget) -> str:
    live, steps = set(shape.live), recent_steps(shape.history)
    folded, in_view = [s for s in steps if s.at not in live], [s for s in steps if s.at in live]
    focus = odds.Focus(steps, in_view)
    shown = focus.names.union(*(step.evidence.in_result for step in in_view))
    blocks = "\n".join(piece for block in shape.layout.blocks for piece in block.pieces)
    shown |= with_pieces(names_in(blocks))
    sighted = [(name, step, odds.chance(odds.NAME_WEIGHTS, s)) for name, step, s in odds.name_signals(folded, shown)]
    # A model that has had to look things up is given more.
    lookups = sum(step.age < LOOKUP_AGE and names.own(step.part.name) in LOOKUPS for step in steps)
    least = LEAST_ODDS / budget.fidelity / (1 + min(lookups, MOST_LOOKUPS) / MOST_LOOKUPS)
    room = min(budget.working_set(shape.preamble), shape.folded_tokens // 4)
    choice = Choice({name: chance for name, _, chance in sighted if chance >= least}, room)
    candidates = [*paths(folded, {name: step for name, step, _ in sighted if name in choice.wanted}), *commands(folded)]
    kept = set(blocks.split("\n"))  # a plan or a skill is a file too
    for excerpt in files.current(reversed(steps)):
        candidates += lines_in(excerpt, live, kept, focus, choice.wanted)
    choice.fill(candidates, least)
    return "\n".join(render(shape, choice))


def with_pieces(shown: Iterable[str]) -> set[str]:
    """These names and what they show besides: a path's relative forms, and a dotted name's two ends."""
    found: set[str] = set()
    for name in shown:
        found.add(name)
        for joint in JOINT.finditer(name):
            found.update((name[: joint.start()], name[joint.end() :]))
    return found


def paths(folded: Sequence[Step], sighted: dict[str, Step]) -> Iterator[Candidate]:
    """Those of source files, and the other files, folders and branches that a call has named."""
    subjects = (shell.command(step.part) or calls.path_of(step.part) for step in folded if step.part.kind is Kind.CALL)
    named = {name for subject in subjects for name in names_in(subject[:COMMAND_CHARS]) if "/" in name}
    for name, step in sighted.items():
        if (name in named or SOURCE.fullmatch(name)) and not SPENT.search(name):
            yield Candidate(step, [name], name, is_path=True)


def commands(folded: Sequence[Step]) -> Iterator[Candidate]:
    """Of each program, the newest few that did something, worked, and fit on a line."""
    seen: Counter[str] = Counter()
    for step in folded:
        command = shell.command(step.part) if step.result and not shell.call_failed(step.part, step.result) else ""
        if 0 < len(command) <= COMMAND_CHARS and "\n" not in command and not shell.only_looks(command):
            seen[program := shell.program(command)] += 1
            if seen[program] <= SAME_PROGRAM:
                yield Candidate(step, names_in(command), command)


def runs(lengths: list[int]) -> Iterator[range]:
    """Given the length of each line without its indentation."""
    start = 0
    while start < len(lengths):
        ends = lengths[start + LEAST_RUN - 1 : start + LONGEST_RUN]
        end = start + LEAST_RUN + ends.index(0) if 0 in ends else min(start + LONGEST_RUN, len(lengths))
        yield range(start, end)
        start = end


def lines_in(
    excerpt: Excerpt, live: set[int], kept: set[str], focus: odds.Focus, wanted: dict[str, float]
) -> Iterator[Candidate]:
    """Runs of lines that an edit may quote, and the single lines that declare a name."""
    lines, origins, is_edited = excerpt.lines, excerpt.origins, focus.edits[files.name_of(excerpt.path)] > 0
    lengths = list(map(len, map(str.strip, lines)))
    for run in runs(lengths):
        telling = [at for at in run if lengths[at] >= TELLING_LINE]
        unseen = [at for at in telling if origins[at].step.at not in live and lines[at] not in kept]
        if not unseen:
            continue
        step, found = origins[unseen[0]].step, set(names_in("\n".join([lines[at] for at in unseen])))
        held = wanted.keys() & found
        for at in unseen if held else ():
            if DECLARATION.match(lines[at]) and (declared := held.intersection(names_in(lines[at]))):
                yield Candidate(step, declared, excerpt=excerpt, lines=range(at, at + 1), weight=DECLARED)
        if others := [lines[at] for at in run if lengths[at] >= SHORTEST_NAME and at not in unseen]:
            found.update(names_in("\n".join(others)))
        chance = odds.chance(odds.RUN_WEIGHTS, focus.run_signals(excerpt, run, found)) * len(unseen) / len(telling)
        # A whole run is too much for one use of a name in a file that is only read.
        weight = is_edited or len(held) > 1
        yield Candidate(step, held, excerpt=excerpt, lines=run, odds=chance * RUN_WORTH, weight=weight)


def render(shape: Shape, choice: Choice) -> Iterator[str]:
    texts = sorted(choice.texts, key=lambda candidate: candidate.step.at)
    inside = {piece for text in (*choice.paths, *(c.text for c in texts)) for piece in with_pieces([text]) - {text}}
    if paths := sorted({c.text for c in texts if c.is_path} - inside - choice.paths):
        yield from ["<bili-paths>", *paths, "</bili-paths>"]
    if run := [wording.inert(candidate.text) for candidate in texts if not candidate.is_path]:
        yield from ["<bili-commands>", *run, "</bili-commands>"]
    by_path: defaultdict[str, list[Excerpt]] = defaultdict(list)
    for excerpt in choice.lines:
        spellings = [path for path in choice.paths if f"/{path}".endswith(f"/{excerpt.path}") and path != excerpt.path]
        by_path[spellings[0] if len(spellings) == 1 else excerpt.path].append(excerpt)  # its absolute path, if known
    for path, excerpts in sorted(by_path.items()):
        excerpts.sort(key=lambda excerpt: excerpt.first or 0)
        newest = max(excerpt.origins[at].step.at for excerpt in excerpts for at in choice.lines[excerpt])
        quoted = f"\n{GAP}\n".join(text for excerpt in excerpts for text in stretches(excerpt, choice.lines[excerpt]))
        yield wording.code(path, message_ref(shape.history.ref(newest)), quoted)


def stretches(excerpt: Excerpt, chosen: set[int]) -> Iterator[str]:
    """The chosen lines, joined across gaps too short to be worth marking."""

    def is_short(at: int) -> bool:
        return len(excerpt.lines[at].strip()) <= 2

    kept = chosen | {at + 1 for at in chosen if at + 2 in chosen and is_short(at + 1)}
    for run in excerpt.runs(kept.__contains__):
        if text := "\n".join(run.lines).strip("\n"):
            yield text
