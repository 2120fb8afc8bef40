"""Computes a signature with botocore. Only a request that is signed for AWS causes this module's import."""

from collections.abc import Iterable
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


class ExactAuth(SigV4Auth):  # type: ignore[misc]
    """Signs just the headers that it is given, and a body whose hash is known."""

    def headers_to_sign(self, request: Any) -> Any:
        return request.headers

    def payload(self, request: Any) -> Any:
        return request.context["body_hash"]


def signature(
    secret: str, scope: list[str], stamp: str, url: str, headers: Iterable[tuple[str, str]], body_hash: str
) -> str:
    """`scope` is the region and the service. `headers` have their names in lower case."""
    request, auth = AWSRequest("POST", url), ExactAuth(Credentials("", secret), scope[1], scope[0])
    for name, value in headers:
        request.headers[name] = value  # this adds one, and replaces none
    request.context |= {"timestamp": stamp, "body_hash": body_hash}
    return str(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request))
