"""Find private keys, and vendors' keys and tokens, by their format."""

import re
from collections.abc import Iterator

from keepfs.gate.secrets.scan import Span, compiled
from keepfs.gate.secrets.values import is_filler

# Private keys in PEM, OpenSSH, PGP and PuTTY form, also inside a JSON or shell string.
# A line break may be real, escaped, flattened to a space, quoted in a reply or split across string literals.
_BREAK = r"""(?>[\s"',>#]|\\+[nr]?)++"""
_LINE = r"[A-Za-z0-9+/=]"
_HEADER = rf"(?:Proc-Type|DEK-Info|Version|Comment|Charset): (?>(?! {_LINE}{{40}})[^\n\\]){{0,100}}+"
_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_ARMORED = (
    rf"-{{4,5}} ?BEGIN {_LABEL}(?:{_BREAK}{_HEADER}){{0,5}}(?:{_BREAK})?{_LINE}{{16,}}+"
    rf"(?>{_BREAK}{_LINE}{{16,}}+)*+"
    # Short last lines count only before a footer. A key that was cut off must not swallow the prose after it.
    rf"(?:(?:{_BREAK}{_LINE}++){{0,3}}[.…]*+(?:{_BREAK})?-{{4,5}} ?END {_LABEL})?"
)
_PUTTY = rf"Private-Lines: \d+(?>{_BREAK}{_LINE}{{16,}}+)++(?:(?:{_BREAK}{_LINE}++)?{_BREAK}Private-MAC: \w+)?"

# Kind, prefixes, and the pattern of the rest. Where two match, the finding gets the earlier kind.
# A repeat with no upper limit must come last, or be unable to match its own prefix. Otherwise a failed match takes
# quadratic time.
_FORMATS = (
    ("keepfs key", "kfa_ kfe_ kfi_ kfk_ kfo_", r"[0-9a-f]{48}"),
    ("Anthropic API key", "sk-ant-", r"[\w-]{20,}"),
    ("OpenRouter API key", "sk-or-v1-", r"\w{32,}"),
    ("OpenAI API key", "sk-proj- sk-svcacct- sk-admin- sk-None-", r"[\w-]{20,}"),
    ("OpenAI API key", "sk-", r"[A-Za-z0-9]{20}T3BlbkFJ\w+|[A-Za-z0-9]{48}\b"),
    ("API key", "sk-", r"[\w-]{20,}"),
    ("Groq API key", "gsk_", r"[A-Za-z0-9]{40,}"),
    ("xAI API key", "xai-", r"[A-Za-z0-9]{40,}"),
    ("Voyage API key", "pa-", r"(?=[\w-]{0,40}[A-Z])[\w-]{43}(?![\w-])"),
    ("Perplexity API key", "pplx-", r"[A-Za-z0-9]{40,}"),
    ("Replicate token", "r8_", r"[A-Za-z0-9]{37,}"),
    ("Pinecone API key", "pcsk_", r"\w{40,}"),
    ("LangSmith API key", "lsv2_pt_ lsv2_sk_", r"\w{32,}"),
    ("NVIDIA API key", "nvapi-", r"[\w-]{40,}"),
    ("Tavily API key", "tvly-", r"[\w-]{28,}"),
    ("Hugging Face token", "hf_ api_org_", r"[A-Za-z0-9]{30,}"),
    ("AWS access key id", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}\b"),
    ("Amazon Bedrock API key", "ABSK", r"[A-Za-z0-9+/]{100,}=*"),
    ("Alibaba Cloud access key id", "LTAI", r"[A-Za-z0-9]{12,26}\b"),
    ("Google API key", "AIza", r"[\w-]{35,}"),
    ("Google OAuth secret", "GOCSPX-", r"[\w-]{24,}"),
    ("Google OAuth token", "ya29. 1//0", r"(?:c\.)?[\w-]{30,}"),
    ("DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", r"[0-9a-f]{64}"),
    ("Databricks token", "dapi", r"[0-9a-f]{32}(?:-\d)?\b"),
    ("Supabase key", "sbp_ sb_secret_", r"[\w-]{28,}"),
    ("PlanetScale credential", "pscale_tkn_ pscale_pw_", r"[\w-]{32,}"),
    ("Netlify token", "nfp_", r"[A-Za-z0-9]{36,}"),
    ("Fly.io token", "fm2_", r"[A-Za-z0-9+/]{100,}=*"),
    ("Tailscale key", "tskey-", r"[\w-]{24,}"),
    ("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{30,}"),
    ("GitLab token", "glpat- gldt- glrt- glptt- glcbt- gloas-", r"[\w-]{20,}(?:\.\w\w\.\w{9}|\.\w{9}\b)?"),
    ("npm token", "npm_", r"[A-Za-z0-9]{36,}"),
    ("PyPI token", "pypi-", r"AgE[\w-]{40,}"),
    ("RubyGems key", "rubygems_", r"[0-9a-f]{48}"),
    ("Docker token", "dckr_pat_ dckr_oat_", r"[\w-]{24,}"),
    ("Vault token", "hvs. hvb. hvr.", r"[\w-]{24,}"),
    ("Doppler token", "dp.pt. dp.st. dp.sa. dp.ct.", r"(?:[\w-]{1,35}\.)?[A-Za-z0-9]{40,}"),
    ("1Password token", "ops_eyJ", r"[\w+/-]{40,}=*"),
    ("age secret key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{58}"),
    ("Slack token", "xoxb- xoxp- xoxa- xoxc- xoxr- xoxs- xoxe- xapp-", r"\d[A-Za-z0-9-]{15,}"),
    ("Slack webhook", "hooks.slack.com/", r"(?:services|workflows|triggers)/(?:\w{1,24}/){2,3}\w{20,}"),
    ("Discord webhook", "discord.com/api/webhooks/ discordapp.com/api/webhooks/", r"\d{17,20}/[\w-]{60,}"),
    ("Stripe key", "sk_live_ sk_test_ rk_live_ rk_test_", r"[A-Za-z0-9]{16,}"),
    ("Stripe webhook secret", "whsec_", r"[A-Za-z0-9+/]{24,}=*"),
    ("Shopify token", "shpat_ shpca_ shppa_ shpss_", r"[0-9a-fA-F]{32}"),
    ("Square token", "sq0atp- sq0csp-", r"[\w-]{22,}"),
    ("SendGrid API key", "SG.", r"[\w-]{16,32}\.[\w-]{32,}"),
    ("Twilio API key", "SK", r"[0-9a-f]{32}\b"),
    ("Notion token", "ntn_ secret_", r"[A-Za-z0-9]{43,50}\b"),
    ("Linear API key", "lin_api_ lin_oauth_", r"[A-Za-z0-9]{32,}"),
    ("Atlassian token", "ATATT3 ATCTT3", r"[\w=-]{40,}"),
    ("Figma token", "figd_", r"[\w-]{36,}"),
    ("Postman API key", "PMAK-", r"[0-9a-f]{24}-[0-9a-f]{34}"),
    ("Grafana token", "glsa_ glc_", r"[\w+/]{32,}=*"),
    ("Sentry token", "sntrys_ sntryu_", r"[\w+/=]{40,}"),
)
_PREFIXED = [(kind, prefix, rest) for kind, prefixes, rest in _FORMATS for prefix in prefixes.split()]

# Kind, a substring that every match has, and a pattern whose group is the value.
_MARKED = (
    ("JSON Web Token", "eyJ", r"(?:(?<![\w-])|(?<=\\n))(eyJ[\w-]{8,}+\.[\w-]*+(?:\.[\w-]{8,}+){1,3})"),
    ("Telegram bot token", ":AA", r"(?<!\d)(\d{8,12}:AA[\w-]{32,})"),
    ("Discord bot token", ".", r"([MNO](?<!(?<!\\)[\w-].)[\w-]{22,27}\.[\w-]{6}\.[\w-]{27,40})(?![\w-])"),
    ("Azure storage key", "AccountKey=", r"AccountKey=([A-Za-z0-9+/]{40,}=*)"),
    ("Azure shared access key", "SharedAccessKey=", r"SharedAccessKey=([A-Za-z0-9+/]{40,}=*)"),
    ("Azure SAS signature", "sig=", r"[?&;]sig=([A-Za-z0-9+/%]{42,130}(?:=|(?<=%3[Dd])))"),
    ("Azure client secret", "Q~", r"([\w~.]{3}\dQ~[\w~.-]{30,33}[\w~-])"),
)
# Forty characters of base64 could be anything, so this is looked for only beside an access key id.
_AWS_SECRET = r"(?<![\w/+.-])(?![0-9a-f]{40})(?=[a-z0-9/+]{0,39}[A-Z])[A-Za-z0-9/+]{40}(?![\w/+=-])"

_LONG_RUN = b"x" * 16
_RUNS = bytes(ord("x" if chr(code).isalnum() or chr(code) in "_-.:/+=~%" else " ") for code in range(256))


def find_private_keys(text: str) -> Iterator[Span]:
    for marker, pattern in (("PRIVATE KEY", _ARMORED), ("Private-Lines:", _PUTTY)):
        if marker in text:
            for match in compiled(pattern).finditer(text):
                yield "private key", *match.span()


def find_vendor_tokens(text: str) -> Iterator[Span]:
    words = _long_words(text)
    if not words:
        return
    for kind, prefix, rest in [entry for entry in _PREFIXED if entry[1] in words]:
        # The start of a word is checked after the prefix, so that the search can skip ahead to a literal.
        literal = re.escape(prefix)
        pattern = rf"{literal}(?<!(?<![\\%])(?<!%\w)[A-Za-z0-9]{literal})({rest})"
        spans = [*_matches(kind, pattern, text, group=0)]
        yield from spans
        if spans and kind == "AWS access key id":
            yield from _matches("AWS secret key", f"({_AWS_SECRET})", text, group=1)
    for kind, marker, pattern in _MARKED:
        if marker in words:
            yield from _matches(kind, pattern, text, group=1)


def _matches(kind: str, pattern: str, text: str, *, group: int) -> Iterator[Span]:
    """Yield the span of `group` in each match, unless the first group is a placeholder."""
    for match in compiled(pattern).finditer(text):
        if not is_filler(match[1]):
            yield kind, *match.span(group)


def _long_words(text: str) -> str:
    """The words that are long enough to be a token, joined by spaces. Most prose has none."""
    runs = text.encode("ascii", "replace").translate(_RUNS) + b" "
    words = []
    end = 0
    while (start := runs.find(_LONG_RUN, end)) >= 0:
        end = runs.find(b" ", start)
        words.append(text[start:end])
    return " ".join(words)
