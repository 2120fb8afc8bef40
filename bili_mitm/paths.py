"""Where bili keeps its files."""

import os
from pathlib import Path

import platformdirs

from bili_mitm.errors import ConfigError, FolderError

APP = "bili-mitm"
TOKENS = "tokens"


def config_file() -> Path:
    return _named_by("BILI_CONFIG_FILE") or platformdirs.user_config_path(APP) / "config.json"


def data_dir() -> Path:
    """The folder of the archive, the CA, the log and the running proxies' records. Only the user may enter it."""
    folder = (_named_by("BILI_DATA_DIR") or platformdirs.user_data_path(APP)).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FolderError(f"cannot make the data folder {folder}: {error.strerror}. BILI_DATA_DIR moves it.") from error
    return folder


def tokens_dir(within: Path | None = None) -> Path:
    """The folder that holds a data folder for each token."""
    return (within or data_dir()) / TOKENS


def tokens_mark() -> Path:
    """An empty file. It tells a proxy that starts without its database that there are tokens in it."""
    return data_dir() / "database-has-tokens"


def _named_by(variable: str) -> Path | None:
    try:
        return Path(named).expanduser() if (named := os.environ.get(variable)) else None
    except RuntimeError:
        raise ConfigError(f"{variable} begins with the home folder of an unknown user. Give the whole path.") from None
