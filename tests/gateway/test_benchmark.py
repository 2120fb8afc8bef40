"""scripts/bench_gateway.py at its smallest, without LiteLLM."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import postgres

SCRIPT = Path(__file__).parents[2] / "scripts/bench_gateway.py"


@pytest.mark.slow
@pytest.mark.skipif(not postgres.programs(), reason=postgres.MISSING)
def test_two_workers_store_and_fold_all_that_the_benchmark_sends():
    options = ["--workers=2", "--conversations=6", "--tokens=2", "--steps=20", "--events=20"]
    done = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Every request was answered, stored and entered in the ledger" in done.stdout
    folds, digests = map(float, re.search(r"in 100 requests \| ([\d.]+), ([\d.]+)", done.stdout).groups())
    assert folds and digests
