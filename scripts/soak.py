"""One conversation of a billion tokens: `python -m scripts.soak RECORD`. docs/benchmarks.md gives the method."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.soak.conversation import Plan, soak

PLANS = {
    "billion": Plan(
        10**9, history_bytes=6 * 10**6, tail_tokens=150_000, limit_tokens=400_000, reads=9, turns_per_fact=4
    ),
    # Each compaction adds a branch to the lineage, so this shows what would grow over months.
    "compactions": Plan(
        14 * 10**6, history_bytes=50_000, tail_tokens=3000, limit_tokens=12_000, reads=3, turns_per_fact=4
    ),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("record", type=Path, help="the JSON file to write, for scripts/report_soak.py")
parser.add_argument("--plan", choices=PLANS, default="billion")
options = parser.parse_args()

plan = PLANS[options.plan]
with tempfile.TemporaryDirectory() as folder:
    record = soak(Path(folder), plan)
options.record.write_text(json.dumps(vars(record) | {"plan": vars(plan)}))
print(f"{record.asked - len(record.lost)} of {record.asked} lookups found their fact", *record.problems, sep="\n")
sys.exit(bool(record.lost or record.problems))
