"""Fake tokens are put together at run time, so that no secret scanner trips on this file."""

import base64
import random
import string
import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepfs.gate.secrets import Finding, find_secrets

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def hexits(length):
    return noise(length, "0123456789abcdef")


def found(text):
    return [(finding.kind, text[finding.start : finding.end]) for finding in find_secrets(text)]


def armored(label, body):
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----"


CAPITALS = string.ascii_uppercase + "234567"
TOKENS = [
    ("OpenAI API key", "sk-" + noise(48)),
    ("OpenAI API key", "sk-proj-" + noise(40) + "_-" + noise(60)),
    ("OpenAI API key", "sk-svcacct-" + noise(90)),
    ("API key", "sk-" + hexits(32)),
    ("Anthropic API key", "sk-ant-api03-" + noise(95)),
    ("OpenRouter API key", "sk-or-v1-" + hexits(64)),
    ("Groq API key", "gsk_" + noise(52)),
    ("xAI API key", "xai-" + noise(80)),
    ("Voyage API key", "pa-" + noise(43)),
    ("keepfs key", "kfk_" + noise(48, "0123456789abcdef")),
    ("Hugging Face token", "hf_" + noise(34, string.ascii_letters)),
    ("AWS access key id", "AKIA" + noise(16, CAPITALS)),
    ("AWS access key id", "ASIA" + noise(16, string.ascii_uppercase)),
    ("Alibaba Cloud access key id", "LTAI" + noise(20)),
    ("Google API key", "AIza" + noise(35)),
    ("Google OAuth secret", "GOCSPX-" + noise(28)),
    ("Google OAuth token", "ya29." + noise(120)),
    ("Azure client secret", "abc8Q" + "~" + noise(34)),
    ("DigitalOcean token", "dop_v1_" + hexits(64)),
    ("Databricks token", "dapi" + hexits(32)),
    ("Supabase key", "sbp_" + hexits(40)),
    ("Supabase key", "sb_secret_" + noise(31)),
    *[("GitHub token", f"gh{letter}_" + noise(36)) for letter in "pousr"],
    ("GitHub token", "github_pat_" + noise(22) + "_" + noise(59)),
    ("GitLab token", "glpat-" + noise(20)),
    ("npm token", "npm_" + noise(36)),
    ("PyPI token", "pypi-AgE" + noise(150)),
    ("Docker token", "dckr_pat_" + noise(27)),
    ("Vault token", "hvs." + noise(90)),
    ("age secret key", "AGE-SECRET-KEY-1" + noise(58, CAPITALS)),
    ("Slack token", "xoxb-" + noise(12, string.digits) + "-" + noise(24)),
    ("Slack webhook", "hooks.slack.com/services/" + "T01ABCDEF/B01ABCDEF/" + noise(24)),
    ("Discord webhook", "discord.com/api/webhooks/" + noise(18, string.digits) + "/" + noise(68)),
    ("Discord bot token", f"M{noise(25)}.{noise(6)}.{noise(38)}"),
    ("Telegram bot token", noise(10, string.digits) + ":AA" + noise(33)),
    ("Stripe key", "sk_live_" + noise(24)),
    ("Stripe key", "sk_test_" + noise(99)),
    ("Stripe webhook secret", "whsec_" + noise(32)),
    ("Shopify token", "shpat_" + hexits(32)),
    ("SendGrid API key", f"SG.{noise(22)}.{noise(43)}"),
    ("Twilio API key", "SK" + hexits(32)),
    ("Notion token", "ntn_" + noise(46)),
    ("Linear API key", "lin_api_" + noise(40)),
    ("Atlassian token", "ATATT3" + noise(180)),
    ("JSON Web Token", f"eyJ{noise(33)}.eyJ{noise(60)}.{noise(43)}"),
]
BODY = f"{noise(64)}\n{noise(63)}/\n{noise(6)}=="
PEM = armored("RSA PRIVATE KEY", BODY)


@pytest.mark.parametrize(("kind", "token"), TOKENS, ids=[kind for kind, _ in TOKENS])
def test_a_vendor_token_is_found_wherever_it_stands(kind, token):
    for frame in ("@", "Use @.", 'API_KEY="@"', "Authorization: Bearer @", "密钥是@。", r"one\n@\ntwo"):
        assert found(frame.replace("@", token)) == [(kind, token)]


@pytest.mark.parametrize(
    "key",
    [
        PEM,
        PEM.replace("\n", "\\n"),
        PEM.replace("\n", "\r\n  "),
        PEM.replace("\n", " "),
        PEM[: PEM.index("/") + 1],
        armored("PRIVATE KEY", BODY),
        armored("OPENSSH PRIVATE KEY", BODY),
        armored("EC PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{hexits(32)}\n\n{BODY}"),
        armored("PGP PRIVATE KEY BLOCK", f"Version: 2\n\n{BODY}\n=Ab3d"),
        f"Private-Lines: 3\n{BODY}\nPrivate-MAC: {hexits(40)}",
    ],
    ids=range(10),
)
def test_a_private_key_is_found_with_its_body(key):
    assert found(f"Deploy with\n{key}\nand then restart.") == [("private key", key)]


@pytest.mark.parametrize(
    ("kind", "frame", "value"),
    [
        ("password in a URL", "postgres://app:§@db.internal:5432/app", "hunter2"),
        ("password in a URL", "redis://:§@cache:6379", "swordfish"),
        ("password in a URL", "amqp://app:§@mq/vhost", "p@ss#w0rd"),
        ("bearer token", "Authorization: Bearer §", noise(32)),
        ("access token", "Authorization: Token §", hexits(40)),
        ("Basic credentials", "Authorization: Basic §", base64.b64encode(b"ana:hunter2").decode()),
        ("Azure storage key", "AccountName=a;AccountKey=§;EndpointSuffix=b", noise(86) + "=="),
        ("Azure SAS signature", "https://a.test/b?sv=2022-11-02&sig=§&sp=r", noise(43) + "%3D"),
        ("AWS secret key", "aws_secret_access_key = §", noise(20) + "/" + noise(19)),
        ("API key", '{"apiKey": "§"}', hexits(32)),
        ("API key", "The API key for billing is §.", noise(24)),
        ("API key", "https://a.test/v1?api_key=§&page=2", hexits(32)),
        ("access token", "TWILIO_AUTH_TOKEN=§", hexits(32)),
        ("access token", "vault login --token §", noise(24)),
        ("secret", "client_secret: §", noise(30)),
        ("password", "DB_PASSWORD=§", "swordfish"),
        ("password", "export PGPASSWORD='§'", "tr0ub4dor&3"),
        ("password", "SMTP_PASS=§", "Hunter2!x"),
        ("password", "db:\n  password: §\n  port: 5432", "swordfish"),
        ("password", '{"user": "ana", "password": "§"}', "swordfish"),
        ("password", r"{\"password\": \"§\"}", "hunter2"),
        ("password", 'connect(password="§")', "blue horse battery staple"),
        ("password", 'password: str = "§"', "hunter2"),
        ("password", "Server=db;User Id=sa;Password=§;Encrypt=true", "swordfish"),
        ("password", "<password>§</password>", "Hunter2!x"),
        ("password", "**Password:** §", "Hunter2!x"),
        ("password", "tool --password § --verbose", "swordfish"),
        ("password", "tool --password § and wait", "hunter2"),
        ("password", "curl -s -u ana:§ https://a.test", "swordfish"),
        ("password", "mysql -u root -p§ app", "hunter2"),
        ("password", "CREATE USER app WITH PASSWORD '§';", "hunter2"),
        ("password", "the db password is §", "Hunter2!x"),
        ("password", "my password is §", "hunter2"),
        ("password", "my password is §", "password123"),
        ("password", "The password for the staging database is §.", "S3cure-Pa55"),
        ("password", "I changed the password to §, remember it", "Winter2031"),
        ("password", "Log in as ana with password § first", "Hunter2!x"),
        ("password", "Log in as ana with password § first", "hunter2"),
        ("password", "the wifi password is “§”", "swordfish"),
        ("password", "İİİ password: §", "hunter2"),
        ("password", "数据库密码是§，别忘了", "Hunter2!x"),
        ("password", "The database password is §.", "swordfish"),
        ("password", "my wifi password's §, don't share it", "sunshine"),
        ("password", "The password for the staging VPN is now § and the user is ana", "Marmalade"),
        ("password", "I changed the root password to §", "blue-otter-lamp"),
        ("password", "Log in as ana with password §.", "dragon"),
        ("password", "§ is the router password.", "Butterfly"),
        ("password", "Use § as the password", "pineapple"),
        ("password", "Office wifi password: §", "monkey"),
        ("password", "Her passphrase is §.", "correct horse battery staple"),
        ("password in a URL", "amqp://shop:§@mq.acme.com", "shop"),
        ("card number", "Her card is §.", "4222222222222"),
        ("card number", "Visa §", "4222 222 222 222"),
        ("card number", "Maestro §", "5018 0000 0009"),
        ("card number", "Pay for the order: §", "4111 1111 1111 1111"),
        ("card number", "My card's serial number is §", "4111111111111111"),
        ("IBAN", "Pay to § monthly.", "de89370400440532013000"),
        ("IBAN", "§ each week", "be68 5390 0754 7034"),
        ("IBAN", "§", "Gb82 West 1234 5698 7654 32"),
        ("card number", "Pay with §.", "4111 1111 1111 1111"),
        ("card number", "§ 123 12/30", "5555 5555 5555 4444"),
        ("card number", "§", "5555-5555-5555-4444"),
        ("card number", "Use §", "4012888888881881"),
        ("card number", "§", "3782 822463 10005"),
        ("IBAN", "Send it to §.", "DE89370400440532013000"),
        ("IBAN", "§", "GB82 WEST 1234 5698 7654 32"),
        ("IBAN", "§ EUR", "BE68 5390 0754 7034"),
        ("US Social Security number", "§", "536-90-4399"),
        ("US Social Security number", "SSN: §", "536904399"),
        ("UK National Insurance number", "§", "AB 12 34 56 C"),
        ("Chinese resident id", "身份证§。", "11010519491231002X"),
        ("Spanish DNI", "§", "12345678Z"),
        ("Spanish NIE", "§", "X1234567L"),
        ("Brazilian CPF", "§", "390.533.447-05"),
        ("Brazilian CPF", "CPF §", "39053344705"),
        ("Italian codice fiscale", "§", "RCCMNL83S18D969H"),
        ("French NIR", "§", "2 95 10 99 126 111 93"),
        ("Aadhaar number", "Aadhaar: §", "2341 2341 2346"),
        ("Canadian SIN", "Her SIN is §", "123-456-782"),
        ("Dutch BSN", "BSN §", "111222333"),
        ("Polish PESEL", "PESEL §", "44051401359"),
        ("Swedish personnummer", "personnummer §", "880320-0016"),
    ],
)
def test_a_value_is_found_by_its_context_or_checksum(kind, frame, value):
    assert found(frame.replace("§", value)) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"Fixed in {hexits(40)}, image sha256:{hexits(64)}",
        "request 41111111-1111-1111-8111-411111111111",
        "at 1718000000000 or 1718000000000000000, message 4111111111111111110",
        "order id 4012888888881881, ratio 0.4012888888881881",
        "4111 1111 1111 1112 and DE88370400440532013000 and 12345678A",
        "Stripe's test card is 4242 4242 4242 4242",
        "rows 111222333, 44051401359, 39053344705 and 536904399",
        "Set OPENAI_API_KEY and DB_PASSWORD first",
        'password = os.environ["X"]',
        "token = get_token()",
        "connect(password=password, token=oauth2_token)",
        "password = password1",
        "password = form.password2.data",
        "password: str",
        "password: SecretStr",
        "password: required",
        'input("Password: ") + "abc1"',
        'errors = {"password": "Too short"}',
        "DB_PASSWORD=${DB_PASSWORD}",
        "DB_PASSWORD=$DB_PASSWORD",
        "DB_PASSWORD=\nDB_PORT=5432",
        "password: ${{ secrets.X }}",
        "password: {{ secrets.X }}",
        "api_key: <your-key>",
        "OPENAI_API_KEY=sk-...",
        "sk-" + "x" * 48,
        "ghp_" + "X" * 36,
        "sk-ant-api03-your-key-goes-here-please",
        "sk-learn-pipeline-for-classification and task-" + hexits(32),
        "SECRET_KEY = 'your_secret_key'",
        "password = 'mysecretpassword'",
        "password = 'secure_password123'",
        "PASSWORD=changeme",
        "postgres://user:password@host",
        "postgres://app:${DB_PASSWORD}@host",
        "http://localhost:8080/@ana and http://a.test:80?to=a@b.test",
        "socks5://<username>:<password>@proxy-host",
        "password: ****",
        "password: [REDACTED]",
        "token: [redacted: GitHub token]",
        "postgres://app:[redacted: password in a URL]@host",
        "max_tokens=4096, token_ttl: 3600, password_min_length = 12, secret_name: prod/db",
        "PWD=/home/ana/app2",
        f"next_page_token={noise(30)} cache_key={hexits(32)}",
        "The dev broker is amqp://guest:guest@localhost:5672",
        "http://minioadmin:minioadmin@127.0.0.1:9000 or curl -u neo4j:neo4j http://graph:7474",
        "My order number is 4012888888881881 and I paid by card",
        "Booking no. 4111 1111 1111 1111, ticket #4012888888881881",
        "The barcode is 4222222222222, row 4222222222222",
        "The password is wrong. The password is case-sensitive. The password was expired.",
        "If the password is gibberish, ask again. A password is gibberish.",
        "The best place for the password is Bitwarden.",
        "Send the password to Alice. What is the password?",
        'docker run -v "$PWD":/srv/www2/ -e DB_PASSWORD=mysecretpassword postgres:15-alpine',
        "See [password shucking](https://a.test/v1) on username and password combinations.",
        "the password is stored in Vault",
        "the password is in 1Password",
        "the password is argon2id-hashed",
        "the password is 12+ characters",
        "passwords are hashed with argon2id",
        "the token is RS256-signed",
        "The password reset was moved to Q3-2031",
        "The secret is patience. All 12 tests pass: 100%",
        "Use the --password option, Bearer authentication and basic validation",
        "docker login -u ana --password-stdin",
        "mysql -u root -p app",
        "proxy_pass backend1:8080; first_pass = layer1",
        armored("RSA PRIVATE KEY", "..."),
        armored("PUBLIC KEY", BODY),
    ],
)
def test_harmless_text_passes(text):
    assert found(text) == []


def test_an_aws_secret_needs_no_name_beside_its_id():
    key_id, secret = "AKIA" + noise(16, CAPITALS), noise(40)
    assert found(f"{key_id},{secret}") == [("AWS access key id", key_id), ("AWS secret key", secret)]
    assert found(secret) == []


def test_a_finding_holds_no_value():
    assert find_secrets("my password is hunter2") == [Finding(kind="password", start=15, end=22)]


def test_stdnum_is_not_imported_for_ordinary_numbers():
    script = (
        "import sys; from keepfs.gate.secrets import find_secrets;"
        "find_secrets('2031-03-15 at 1718000000000000000'); sys.exit('stdnum' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@quick
@given(st.sampled_from(TOKENS), st.integers(1, 19), st.sampled_from("\u200b\u200d\u2060\ufeff\xad"))
def test_invisible_and_full_width_characters_hide_nothing(entry, cut, invisible):
    kind, token = entry
    disguised = token[:cut] + invisible + chr(ord(token[cut]) + 0xFEE0) + token[cut + 1 :]
    assert found(f"{invisible}see {disguised} now") == [(kind, disguised)]


FRAGMENTS = st.sampled_from([*"=: \n\"'@İ\u200b\ud800", "password", " is ", "hunter2", "a://", PEM, TOKENS[0][1]])


@quick
@given(st.lists(FRAGMENTS | st.text(max_size=4), max_size=24).map("".join))
def test_findings_are_ordered_and_apart(text):
    findings = find_secrets(text)
    assert all(0 <= finding.start < finding.end <= len(text) for finding in findings)
    assert all(first.end <= second.start for first, second in pairwise(findings))


@quick
@given(st.uuids(), st.binary(min_size=32, max_size=32), st.integers(10**12, 2 * 10**12))
def test_ids_digests_and_timestamps_pass(uuid, digest, milliseconds):
    assert found(f"{uuid} {str(uuid).upper()} {digest.hex()} at {milliseconds}, {milliseconds}123456") == []


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("Connect with password=swordfish to the replica.", True),
        ("password=swordfish", True),
        ("Call connect(host, password=supplied) once.", False),
        ("    password=supplied,", False),
        ("Pass password=required to the form.", False),
    ],
)
def test_a_plain_word_after_an_equals_sign_is_a_password_outside_code(text, is_secret):
    assert bool(find_secrets(text)) == is_secret
