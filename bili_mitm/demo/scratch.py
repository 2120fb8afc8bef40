"""A proxy of its own for a demonstration or a check, so that the user's archive and settings stay out of it."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bili_mitm import config
from bili_mitm.daemon import control


@contextmanager
def scratch_proxy(*, simulated: bool, **compress: int) -> Iterator[str]:
    """Its archive is thrown away. This process and its children take it for the user's proxy from here on."""
    with tempfile.TemporaryDirectory(prefix="bili-scratch-") as folder:
        gateways = () if simulated else config.read().config.mitm.domains  # or an agent's requests would pass unread
        file = Path(folder, "config.json")
        file.write_text(json.dumps({"compress": compress, "mitm": {"domains": gateways}}))
        os.environ.update(BILI_DATA_DIR=folder, BILI_CONFIG_FILE=str(file), BILI_OFFLINE="1")
        for name in ("BILI_DATABASE_URL", "BILI_TENANT"):
            os.environ.pop(name, None)
        if simulated:  # a real provider may be reachable only through the user's own proxy
            for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
                del os.environ[name]
        record = control.start()
        try:
            yield record.url
        finally:
            control.stop(record)
