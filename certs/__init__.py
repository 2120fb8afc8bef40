"""A certificate authority that can sign for a fixed list of hosts, and the bundles and trust stores that hold it."""

from certs.authority import Authority, ensure_ca, ensure_shared_ca, locate, rotate
from certs.files import bundle

__all__ = ["Authority", "bundle", "ensure_ca", "ensure_shared_ca", "locate", "rotate"]
