"""Reading the user's way out from their environment."""

import pytest

from bili_mitm.daemon.launch import Network
from bili_mitm.errors import BiliError

A, B = "http://a.test:1", "https://me:pw@b.test:2"


@pytest.mark.parametrize(
    ("env", "https", "http"),
    [
        ({}, None, None),
        ({"HTTPS_PROXY": A}, A, None),
        ({"HTTP_PROXY": A}, A, A),
        ({"ALL_PROXY": B, "http_proxy": A}, B, A),
        ({"https_proxy": A, "HTTPS_PROXY": B}, A, None),
        ({"https_proxy": "", "HTTPS_PROXY": B}, B, None),
        ({"HTTPS_PROXY": "a.test:1"}, A, None),
        ({"https_proxy": A, "http_proxy": A, "all_proxy": "socks5://a.test"}, A, A),
    ],
)
def test_the_most_specific_variable_wins(env, https, http):
    assert Network.from_environment(env) == Network(https, http)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("socks5h://me:hunter2@a.test", "SOCKS"),
        ("http://me:hunter2@a.test:x", "not a proxy"),
        ("ftp://a", "not a proxy"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_an_error_that_names_the_variable(url, words):
    with pytest.raises(BiliError, match=f"ALL_PROXY.*{words}") as error:
        Network.from_environment({"ALL_PROXY": url})
    assert "hunter2" not in str(error.value)


def test_ca_paths_are_absolute_and_real_and_named_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.pem", "b.pem"):
        (tmp_path / name).touch()
    network = Network.from_environment(
        {
            "SSL_CERT_FILE": "a.pem",
            "NODE_EXTRA_CA_CERTS": "gone.pem",
            "CODEX_CA_CERTIFICATE": "b.pem",
            "REQUESTS_CA_BUNDLE": "a.pem",
            "SSL_CERT_DIR": f"{tmp_path}:gone",
            "NO_PROXY": "a.test",
        }
    )
    assert network == Network(None, None, "a.test", (f"{tmp_path}/a.pem", f"{tmp_path}/b.pem"), (str(tmp_path),))
