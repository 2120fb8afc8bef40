"""Reads a client's AWS signature, checks it, and puts one like it on each request that bili sends in its place."""

import asyncio
import hashlib
import hmac
import importlib
import re
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.connection import Client
from multidict import CIMultiDict

from bili_mitm.proxy.addresses import Target
from bili_mitm.proxy.aws.keys import CannotSign, Keys

ALGORITHM = "AWS4-HMAC-SHA256"
AUTHORIZATION = re.compile(
    rf"{ALGORITHM} +Credential=(?P<key_id>[^/,]+)/\d{{8}}/(?P<region>[^/,]+)/(?P<service>[^/,]+)/aws4_request"
    r", *SignedHeaders=[^,]+, *Signature=(?P<signature>[0-9a-f]{64})"
)
SIGNED_NAMES = re.compile(r"SignedHeaders=([^,&]+)")
DATE, BODY_HASH = "x-amz-date", "x-amz-content-sha256"
STAMP = "%Y%m%dT%H%M%SZ"
HASHED_AT_ONCE = 256 * 1024  # bytes: a longer body is hashed off the event loop


@dataclass(frozen=True)
class Signed:
    """A request's signature, and what that covers, as they were before the proxy touched the request."""

    path: str = field(repr=False)
    headers: CIMultiDict[str] = field(repr=False)
    names: tuple[str, ...]  # of the headers that it covers
    arrived: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, request: http.Request) -> "Signed | None":
        authorization = request.headers.get("Authorization", "")
        if not (authorization.startswith("AWS4-") or "X-Amz-Signature=" in request.path):
            return None
        headers = CIMultiDict(request.headers.items(multi=True))  # type: ignore[no-untyped-call]
        headers["host"] = request.host_header or ""
        names = SIGNED_NAMES.search(authorization or request.path.replace("%3B", ";"))
        return cls(request.path, headers, tuple(names[1].split(";")) if names else ())


@dataclass(frozen=True)
class Signer:
    """Signs for one request's turn. Its clock is the client's, which AWS's SDKs correct by the server's."""

    signed: Signed
    given: re.Match[str] = field(repr=False)  # of `AUTHORIZATION`
    secret: str = field(repr=False)
    stamp: datetime

    async def sign(self, url: str, headers: CIMultiDict[str], body: bytes) -> None:
        """Change the headers of a request that is otherwise ready to go."""
        body_hash, elapsed = await hash_of(body), timedelta(seconds=time.monotonic() - self.signed.arrived)
        stamp = headers[DATE] = (self.stamp + elapsed).strftime(STAMP)
        if BODY_HASH in headers:
            headers[BODY_HASH] = body_hash
        names = [name for name in self.signed.names if name in headers]
        credential = "/".join([self.given["key_id"], stamp[:8], *self.given.group("region", "service"), "aws4_request"])
        signature = self._signature(url, headers, body_hash)
        headers["Authorization"] = (
            f"{ALGORITHM} Credential={credential}, SignedHeaders={';'.join(names)}, Signature={signature}"
        )

    async def reproduces(self, target: Target, body: bytes) -> bool:
        """Whether the secret gives the client's signature, for the address that the client used or for the target."""
        came, body_hash = self.signed.headers, self.signed.headers.get(BODY_HASH) or await hash_of(body)
        at_target = came.copy()
        at_target["host"] = target.authority
        return any(
            hmac.compare_digest(self._signature(url, headers, body_hash), self.given["signature"])
            for url, headers in ((target.origin + self.signed.path, came), (target.url, at_target))
        )

    def _signature(self, url: str, headers: CIMultiDict[str], body_hash: str) -> str:
        from bili_mitm.proxy.aws import sigv4

        covered = [(name, value) for name in self.signed.names for value in headers.getall(name, ())]
        scope = [self.given["region"], self.given["service"]]
        return sigv4.signature(self.secret, scope, headers[DATE], url, covered, body_hash)


class Signers:
    """A connection that has once shown its key need not again, so a history is not hashed both coming and going."""

    def __init__(self) -> None:
        self._proven: WeakKeyDictionary[Client, str] = WeakKeyDictionary()

    async def for_request(
        self, signed: Signed, keys: Keys | None, client: Client, target: Target, body: bytes
    ) -> Signer:
        """`keys` are those of the user's own launch that the request comes from, if it does. Raises CannotSign."""
        if keys is None:
            raise CannotSign(
                "bili signs only for an agent that its own user has launched with AWS's settings. "
                "Start it with `bili claude` or `bili run`, or use a Bedrock API key"
            )
        given = AUTHORIZATION.fullmatch(signed.headers.get("Authorization", ""))
        if not (given and (stamp := _stamp_of(signed))):
            raise CannotSign("bili knows only Signature Version 4 in a header. Use that, or a Bedrock API key")
        is_proven = self._proven.get(client) == given["key_id"]
        if not is_proven:
            await _load_botocore()
        signer = Signer(signed, given, await keys.secret_of(given["key_id"]), stamp)
        if not (is_proven or await signer.reproduces(target, body)):
            raise CannotSign("the agent's credentials do not give its request's signature. Check its secret key")
        self._proven[client] = given["key_id"]
        return signer


async def hash_of(body: bytes) -> str:
    is_short = len(body) <= HASHED_AT_ONCE
    return (hashlib.sha256(body) if is_short else await asyncio.to_thread(hashlib.sha256, body)).hexdigest()


def _stamp_of(signed: Signed) -> datetime | None:
    try:
        return datetime.strptime(signed.headers.get(DATE, ""), STAMP)
    except ValueError:
        return None


async def _load_botocore() -> None:
    try:
        await asyncio.to_thread(importlib.import_module, "bili_mitm.proxy.aws.sigv4")
    except ImportError:
        raise CannotSign(
            "signing needs botocore. Install bili with its `aws` extra, or run `pipx inject bili-mitm botocore`"
        ) from None
