"""The decisions of `gateway.allowedHosts`. The resolver's answers are made up, and nothing is connected to."""

import json
import random
from ipaddress import ip_address, ip_network

import pytest

from bili_mitm import config
from bili_mitm.config.allowed_hosts import AllowedHosts
from bili_mitm.errors import ConfigError

DEFAULT = AllowedHosts(config.Gateway().allowed_hosts)
PUBLIC, PRIVATE = "93.184.215.14", "10.1.2.3"
INTERNAL_RANGES = (
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 198.18.0.0/15 "
    "224.0.0.0/4 240.0.0.0/4 168.63.129.16 :: ::1 fc00::/7 fe80::/10 fec0::/10 ff00::/8 64:ff9b:1::/48 2001::/32"
)
AS_IPV6 = ("::ffff:{}", "64:ff9b::{}", "::{}", "::ffff:0:{}")


@pytest.mark.parametrize("internal", INTERNAL_RANGES.split())
def test_by_default_no_internal_address_is_allowed_in_any_form_or_under_any_name(internal):
    network, chance = ip_network(internal), random.Random(internal)
    for address in (network[0], network[-1], *(network[chance.randrange(network.num_addresses)] for _ in range(20))):
        forms = [str(address), address.exploded]
        if address.version == 4:
            forms += [form.format(address) for form in AS_IPV6] + [f"2002:{address.packed.hex(':', 2)}::1"]
        for form in forms:
            assert not DEFAULT.allows(form, 443, form), form
            assert not DEFAULT.allows("api.example.com", 443, form), form
            assert not DEFAULT.allows_through_proxy(form, 443, [form]), form


@pytest.mark.parametrize("answer", [PUBLIC, "2606:2800:21f::1", f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}"])
def test_by_default_a_public_address_is_allowed_unless_it_is_this_machines(answer):
    assert DEFAULT.allows("api.example.com", 443, answer) and DEFAULT.allows(answer, 8080, answer)
    own = {ip_address(PUBLIC), ip_address("2606:2800:21f::1")}
    assert not AllowedHosts(["*"], own).allows("api.example.com", 443, answer)


@pytest.mark.parametrize(
    "host",
    [
        *("2130706433", "0x7f000001", "0x7F.1", "0177.0.0.1", "010.0.0.1", "127.1", "127.0.0.1.", "0", "fe80::1%eth0"),
        *("", ".", "*", "a..test", "a.test@b.test", "a.test#", "a.test ", "a.test\n", "\uff11\uff12\uff17.0.0.\uff11"),
    ],
)
def test_a_host_that_programs_could_read_differently_is_never_allowed(host):
    everything = AllowedHosts(["*", "*.test", "0.0.0.0/0", "::/0"])
    assert not everything.may_allow(host, 80) and not everything.allows(host, 80, PUBLIC)
    assert not everything.allows_through_proxy(host, 80, [host])


@pytest.mark.parametrize(
    ("entry", "host", "port", "answer", "allowed"),
    [
        ("llm.corp", "LLM.corp.", 8000, PRIVATE, True),
        ("LLM.corp.", "llm.corp", 8000, PRIVATE, True),
        ("gpu1", "gpu1", 8000, PRIVATE, True),
        ("llm.corp", "a.llm.corp", 8000, PRIVATE, False),
        ("llm.corp", "other.example", 443, PUBLIC, False),
        ("llm.corp:8000", "llm.corp", 8000, PRIVATE, True),
        ("llm.corp:8000", "llm.corp", 22, PRIVATE, False),
        ("*.example.com", "a.b.example.com", 443, PUBLIC, True),
        ("*.example.com", "a.example.com", 443, PRIVATE, False),
        ("*.example.com", "notexample.com", 443, PUBLIC, False),
        ("*:443", "example.com", 443, PUBLIC, True),
        ("*:443", "example.com", 25, PUBLIC, False),
        ("10.1.0.0/16", "any.name", 80, PRIVATE, True),
        ("10.1.0.0/16", "any.name", 80, f"::ffff:{PRIVATE}", True),
        ("10.1.0.0/16", "any.name", 80, "10.2.0.1", False),
        ("127.0.0.1", "localhost", 80, "::1", False),
        ("127.0.0.1", "0.0.0.0", 80, "0.0.0.0", False),
        ("[::1]:11434", "localhost", 11434, "::1", True),
        ("::1", "localhost", 1, "::1", True),
    ],
)
def test_an_entry_allows_what_it_names_and_no_more(entry, host, port, answer, allowed):
    assert AllowedHosts([entry]).allows(host, port, answer) is allowed


def test_through_the_operators_proxy_a_name_must_be_listed_or_a_providers():
    def allows(entries, host):
        return AllowedHosts(entries).allows_through_proxy(host, 443, ["api.provider.test"])

    assert allows(["*"], "api.provider.test") and allows(["*"], PUBLIC) and allows(["*.test"], "a.test")
    assert not allows(["*", "10.0.0.0/8"], "a.test") and not allows(["a.test"], "api.provider.test")
    assert allows(["0.0.0.0/0", "::/0"], "a.test")


@pytest.mark.parametrize("entry", ["https://a.test", "a.*.test", "10.1.2.3/16", "a.test:0", "a:99999", "127.1", "", 5])
def test_a_mistaken_entry_is_an_error_that_names_the_key(tmp_path, entry):
    (file := tmp_path / "config.json").write_text(json.dumps({"gateway": {"allowedHosts": ["*", entry]}}))
    with pytest.raises(ConfigError, match=r"gateway\.allowedHosts is .* Write names, addresses or ranges"):
        config.read(file)
