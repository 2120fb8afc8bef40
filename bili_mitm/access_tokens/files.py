"""The tokens of a data folder. Each has a folder there, which holds its archive and, until it is revoked, its hash."""

from pathlib import Path

from bili_mitm import paths
from bili_mitm.access_tokens.token import Token
from bili_mitm.archive import Archive
from bili_mitm.errors import BiliError
from bili_mitm.location import TOKEN_NAME

HASH_FILE = "token.sha256"


class TokenFiles:
    def __init__(self, data_dir: Path) -> None:
        self.folder = paths.tokens_dir(data_dir)

    def all(self) -> list[Token]:
        names = sorted(folder.name for folder in self.folder.glob("*/"))
        return [self.get(name) for name in names if TOKEN_NAME.fullmatch(name)]

    def get(self, name: str) -> Token:
        try:
            return Token(name, (self.folder / name / HASH_FILE).read_text("ascii", errors="replace"))
        except (FileNotFoundError, NotADirectoryError):
            return Token(name, "", revoked=True)
        except OSError as error:
            raise BiliError(f"cannot read the token in {self.folder / name}: {error.strerror}") from error

    def add(self, token: Token) -> None:
        folder = self.folder / token.name
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(mode=0o700)
            Archive(folder).close()
            (folder / HASH_FILE).touch(mode=0o600)
            (folder / HASH_FILE).write_text(token.digest, "ascii")
        except FileExistsError:
            raise BiliError(
                f"the name {token.name} is taken, and a new token must not see the conversations in {folder}. "
                "Choose another name, or delete that folder."
            ) from None
        except OSError as error:
            raise BiliError(f"cannot keep a token in {folder}: {error.strerror}") from error

    def revoke(self, name: str) -> None:
        (self.folder / name / HASH_FILE).unlink()
