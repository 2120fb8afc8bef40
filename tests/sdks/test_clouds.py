"""The official clients of the clouds under `bili run`, at their providers' own addresses."""

import json
import sys
from pathlib import Path

from bili_mitm.simulator import AwsKey, Call, Reply
from tests.agents.harness import Agent
from tests.clients import contents, fact
from tests.scene import WINDOW, read

PROGRAM = Path(__file__).with_name("cloud_program.py")
FILES = [f"file{number}.txt" for number in range(8)]


def test_each_client_folds_searches_and_counts_its_view(strict, tmp_path):
    def recall(prompt):
        assert fact(FILES[0]) in prompt.results[-1].text
        return Reply("Many.")

    search = [Reply("Looking. ", [Call("search_context", {"query": "keeper of file0"})]), recall]
    strict.model.add(*[*map(read, FILES), *search] * 4, *search)
    strict.aws_keys["AKIADUMMY"] = AwsKey("dummy")
    with Agent("claude", tmp_path, strict, window=WINDOW) as user:
        for name in FILES:
            (user.project / name).write_text(contents(name, WINDOW // 6))
        user.env |= {"AWS_ACCESS_KEY_ID": "AKIADUMMY", "AWS_SECRET_ACCESS_KEY": "dummy"}
        user.env |= {"AWS_EC2_METADATA_DISABLED": "true", "ANTHROPIC_FOUNDRY_RESOURCE": "team"}

        done = user.bili("run", "--", sys.executable, str(PROGRAM))

    assert done.returncode == 0, done.stderr
    for text, counted in json.loads(done.stdout):
        assert text == "Looking. Many." and counted < WINDOW
    assert done.stderr.count("cannot tell which model") == 1
    assert 'providers."https://team.services.ai.azure.com".models."our-deployment".compress.baseModel' in done.stderr
