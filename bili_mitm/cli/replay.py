"""`bili replay`."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bili_mitm import config
from bili_mitm.accounting import figures
from bili_mitm.accounting.bills import Comparison
from bili_mitm.cli import progress, tables
from bili_mitm.cli.terminal import count, moment, plain, print_json, tokens
from bili_mitm.errors import BiliError
from bili_mitm.replay import batch, logs
from bili_mitm.replay.batch import Outcome, Run

DAMAGE_SHOWN = 5  # of each file
CAVEAT = (
    "Both bills are estimates, at list prices for an API key, with caching on each log's own clock. Without bili the "
    "agent compacts by itself near its window. The model repeats its recorded replies, so it never looks up what was "
    "folded; in real use each look-up costs one more request."
)


def run(paths: Sequence[Path], config_file: Path | None, limit: int, *, as_json: bool) -> None:
    settings, files = config.load(config_file), logs.find(paths, os.environ)
    if not files:
        places = paths or [folder for folder, _ in logs.own_places(os.environ)]
        raise BiliError(plain(f"found no logs in {', '.join(map(str, places))}. Name a log, or a folder of them."))
    sizes, outcomes = {file: file.stat().st_size for file in files}, []
    with progress.working(f"Replaying {count(len(files), 'log')}", sum(sizes.values())) as advance:
        for outcome in batch.replay_all(sizes, settings, advance):
            outcomes.append(outcome)
            for line in complaints(outcome):
                print(plain(f"bili: {line}"), file=sys.stderr)
    if others := [outcome.path for outcome in outcomes if not outcome.is_log]:
        said = (
            f"passed over {count(len(others), 'file')} with no message as Claude Code, Codex, Gemini CLI or Pi logs it"
        )
        print(plain(f"bili: {said}: {others[0]}{' and others' * (len(others) > 1)}"), file=sys.stderr)
    runs = sorted((run for outcome in outcomes for run in outcome.runs), key=weight, reverse=True)
    if not runs:
        raise BiliError(f"found no model reply to replay in {count(len(files), 'file')}.")
    if as_json:
        skipped = [{"path": str(o.path), "line": n, "reason": why} for o in outcomes for n, why in o.damage.items()]
        listed = [{"path": str(run.path), "agent": run.agent, "title": run.title} | public([run]) for run in runs]
        print_json({"total": public(runs), "conversations": listed, "skipped_lines": skipped})
    else:
        report(runs, limit, sum(len(outcome.damage) for outcome in outcomes))


def complaints(outcome: Outcome) -> Iterator[str]:
    for line, reason in sorted(outcome.damage.items())[:DAMAGE_SHOWN]:
        yield f"{outcome.path}:{line}: skipped a damaged line: {reason}"
    if len(outcome.damage) > DAMAGE_SHOWN:
        yield f"{outcome.path}: skipped {count(len(outcome.damage) - DAMAGE_SHOWN, 'more damaged line')}"
    for problem in sorted(outcome.problems):
        yield f"{outcome.path}: {problem}"


def weight(run: Run) -> tuple[float, int]:
    alone = run.compared.without_bili
    return alone.dollars, alone.input_tokens


def total_of(runs: Sequence[Run]) -> Comparison:
    return sum((run.compared for run in runs), Comparison())


def folds(runs: Sequence[Run]) -> int:
    return sum(step.folds for run in runs for step in run.played)


def unpriced(runs: Sequence[Run]) -> list[str]:
    return sorted({step.model for run in runs for step in run.played if step.compared.with_bili.unpriced_input})


def public(runs: Sequence[Run]) -> dict[str, Any]:
    total = total_of(runs)
    return {
        "models": sorted({step.model for run in runs for step in run.played}),
        "unpriced_models": unpriced(runs),
        "folds": folds(runs),
        "with_bili": total.with_bili.public(),
        "without_bili": total.without_bili.public(),
        **total.savings(),
    }


def row(run: Run) -> tuple[object, ...]:
    compared = run.compared
    name = f"{moment(run.began)[:10] if run.began else 'undated':10} {run.agent.split()[0]}"
    bills = figures.cost(compared.without_bili), figures.cost(compared.with_bili)
    return name, len(run.played), *bills, figures.outcome(compared), run.title


def report(runs: list[Run], limit: int, damaged: int) -> None:
    columns = ("replies", "without", "with bili", "result")
    tables.table(["conversation"], columns, map(row, runs[:limit]), "first prompt", spare=columns[:3])
    if len(runs) > limit:
        print(f"and {count(len(runs) - limit, 'cheaper one')}; --limit lists more")
    total = total_of(runs)
    rows = [
        (name, b.requests, tokens(b.input_tokens), figures.hits(b), tokens(b.peak_tokens), figures.cost(b))
        for name, b in (("without bili", total.without_bili), ("with bili", total.with_bili))
    ]
    print()
    tables.table(
        [""], ("requests", "input tokens", "cached", "peak context", "bill"), rows, spare=("requests", "cached")
    )
    done = f"{count(len(runs), 'conversation')}, {count(folds(runs), 'fold')}"
    print(f"\n{done}: bili would have {figures.outcome(total).replace('no change', 'made no change')}.")
    losses = [share for run in runs if (share := run.compared.saved_share or 0) < 0]
    if losses and len(runs) > 1:
        print(f"{len(losses)} of them would have cost more, the worst by {-min(losses):.1%}.")
    if damaged:
        print(f"Skipped {count(damaged, 'damaged line')}.")
    if models := unpriced(runs):
        tables.say(figures.unpriced_note(models))
    tables.say(CAVEAT)
