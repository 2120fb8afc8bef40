"""Recognisable credentials are masked, and nothing around them."""

import json
import random
import string
import subprocess
import sys

import pytest

from bili_mitm.masking import MASK, WINDOW, excerpt, mask


def noise(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


TOKENS = [
    "AKIA" + noise(16, string.ascii_uppercase),
    "ghp_" + noise(36),
    "github_pat_" + noise(82),
    "glpat-" + noise(20),
    "sk-ant-api03-" + noise(95),
    f"sk-proj-{noise(74)}T3BlbkFJ{noise(74)}",
    "AIza" + noise(35),
    "sk_live_" + noise(99),
    f"xoxb-123456-7890123-{noise(24)}",
    f"eyJ{noise(33)}.eyJ{noise(3000)}.{noise(43)}",
]


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:8])
def test_a_token_is_masked_whole_wherever_it_stands(token):
    for before in range(0, WINDOW + 100, 37):
        lead = ("some words " * 200)[:before]
        assert mask(f"{lead} {token}. And on.") == f"{lead} {MASK}. And on."
    assert mask(json.dumps(f"first\n{token}\nlast")) == json.dumps(f"first\n{MASK}\nlast")


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:{}@db.example/main",
        'password = "{}"',
        '{{"client_secret": "{}", "port": 5432}}',
        "     3\tDB_PASSWORD={}\n     4\tPORT=80",
        "export AWS_SECRET_ACCESS_KEY={}",
        "db:\n  password: {}\n  port: 5432",
        'Bash {{"command": "login --password=\\"{}\\" --now"}}',
        "curl -H 'Authorization: Bearer {}' localhost",
    ],
)
def test_a_value_is_masked_where_its_place_names_it(text):
    assert mask(text.format("Tr0ub4dor-and-3-horses")) == text.format(MASK)


@pytest.mark.parametrize("ending", ["-----END RSA PRIVATE KEY-----", "[cut]"])
def test_all_lines_of_a_private_key_are_masked(ending):
    lines = ["-----BEGIN RSA PRIVATE KEY-----", *[noise(64)] * 25, ending, "That was the key."]
    for text in ("\n".join(f"{n:6}\t{line}" for n, line in enumerate(lines)), json.dumps("\n".join(lines))):
        assert noise(64)[:8] not in mask(text) and "That was the key." in mask(text)


@pytest.mark.parametrize(
    "text", ["> Cookie: {}\r\n> Accept: */*", "curl -H 'cookie: {}' localhost", '{{"Set-Cookie": "{}", "a": 1}}']
)
def test_every_cookie_of_a_header_is_masked(text):
    whole = text.format("; ".join(f"name{n}={noise(40 + n)}" for n in range(30)))

    assert mask(whole) == text.format(MASK)
    assert excerpt(whole, range(900, 1000)) == MASK


def test_ordinary_code_is_left_alone():
    text = (
        "def login(password: str, max_tokens=10000000):\n    token = sha256(password).hexdigest()\n"
        "cookie: str = ''  # sent as Cookie: id=$ID\n"
        "API_KEY=$API_KEY curl https://8.8.8.8:443/task-0123456789abcdef0123456789abcdef01234567\n"
    )
    assert mask(text) == text


def test_no_other_command_loads_the_library():
    code = "import sys, bili_mitm.cli.export, bili_mitm.page.questions; sys.exit('detect_secrets' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("aws_secret_access_key = ", "wJal/rXUtn+FKMDENGbq" * 2, "\n"),
        ("api_key: ", "ab/cd+ef1" * 3, ""),
        ("redis://:", "hunter2x", "@db:6379"),
        ("", "whsec_" + "a1B2" * 8, ""),
        ("", "GOCSPX-" + "a1B2" * 7, ""),
    ],
)
def test_base64_values_and_passwords_without_a_user_are_masked(before, secret, after):
    assert mask(before + secret + after) == f"{before}[masked]{after}"
