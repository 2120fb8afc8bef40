"""Checks a request's AWS signature, and refuses credentials that have expired.

Source: "Create a signed AWS API request" in the IAM User Guide.
"""

import hashlib
import hmac
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote, unquote

from aiohttp import web

from bili_mitm.simulator.api import Rejected

ALGORITHM = "AWS4-HMAC-SHA256"
MOST_SKEW = timedelta(minutes=5)
AWS_HOST = re.compile(r"(?P<service>bedrock(-mantle)?|aws-external-anthropic)(-runtime)?(-fips)?\.(?P<region>[^.]+)\.")
MISMATCH = "The request signature we calculated does not match the signature you provided."


class AwsKey(NamedTuple):
    secret: str
    session_token: str | None = None


class Expired(Rejected):
    """No fault of the request's: the client is to renew its credentials and send it again."""


def check(http: web.BaseRequest, body: bytes, keys: Mapping[str, AwsKey], expired: Collection[str]) -> None:
    scheme, _, credential = http.headers.get("authorization", "").partition(" ")
    if scheme == ALGORITHM:
        if _signer(http, body, dict(re.findall(r"(\w+)=([^,]+)", credential)), keys) in expired:
            raise Expired("The security token included in the request is expired", "ExpiredTokenException", 403)
    elif (credential or http.headers.get("x-api-key")) in expired:
        if AWS_HOST.match(http.host):
            raise Expired("Bearer Token has expired", "AccessDeniedException", 403)
        raise Expired("Request had invalid authentication credentials.", status=401)


def _signer(http: web.BaseRequest, body: bytes, given: Mapping[str, str], keys: Mapping[str, AwsKey]) -> str:
    """The id of the key that has signed the request."""
    key_id, *scope = given["Credential"].split("/")
    names, stamp, key = given["SignedHeaders"].split(";"), http.headers["x-amz-date"], keys.get(key_id)
    if key is None or key.session_token != http.headers.get("x-amz-security-token"):
        raise Rejected("The security token included in the request is invalid.", "UnrecognizedClientException", 403)
    _require(abs(datetime.now(UTC) - datetime.fromisoformat(stamp)) < MOST_SKEW, f"Signature expired: {stamp}")
    _require({"host", "x-amz-date"} <= set(names), "'Host' and 'X-Amz-Date' must be signed headers.")
    endpoint = AWS_HOST.match(http.host)
    place = [endpoint["region"], endpoint["service"]] if endpoint else scope[1:3]
    _require(scope == [stamp[:8], *place, "aws4_request"], f"Credential should be scoped to {'/'.join(place)}.")

    secret = f"AWS4{key.secret}".encode()
    for step in scope:
        secret = hmac.digest(secret, step.encode(), "sha256")
    request = hashlib.sha256(_canonical(http, body, names).encode()).hexdigest()
    expected = hmac.digest(secret, "\n".join([ALGORITHM, stamp, "/".join(scope), request]).encode(), "sha256")
    _require(expected.hex() == given["Signature"], MISMATCH)
    return key_id


def _canonical(http: web.BaseRequest, body: bytes, names: list[str]) -> str:
    payload = hashlib.sha256(body).hexdigest()
    _require(http.headers.get("x-amz-content-sha256", payload) == payload, MISMATCH)
    pairs = (pair.partition("=") for pair in http.rel_url.raw_query_string.split("&") if pair)
    query = sorted((quote(unquote(name), safe=""), quote(unquote(value), safe="")) for name, _, value in pairs)
    headers = [f"{name}:{','.join(' '.join(v.split()) for v in http.headers.getall(name, ()))}" for name in names]
    path = quote(re.sub("/+", "/", http.rel_url.raw_path))  # encoded a second time, for every service but S3
    return "\n".join([http.method, path, "&".join(map("=".join, query)), *headers, "", ";".join(names), payload])


def _require(rule: bool, message: str) -> None:
    if not rule:
        raise Rejected(message, "InvalidSignatureException", 403)
