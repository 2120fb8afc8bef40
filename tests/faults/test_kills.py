"""A few of the moments at which scripts/check_kills.py kills the proxy."""

import pytest

from tests.faults import kills

pytestmark = pytest.mark.slow


def test_a_killed_proxy_leaves_a_sound_archive_and_sends_the_same_view_again(tmp_path):
    killed = kills.run(tmp_path, range(1, 5))

    assert list(killed) == ["fold", "store a fold", "hidden round", "store a round"]
