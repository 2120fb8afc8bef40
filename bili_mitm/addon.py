"""The script for a mitmproxy of your own: `mitmdump -s` this file."""

from bili_mitm.proxy.embedded import Embedded

addons = [Embedded()]
