"""Flags, variables and `.env` files. An endpoint that is not loopback is only ever parsed here, never called."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from alibaba.fake_agentloop import KEY_ID, KEY_SECRET, FakeAgentLoop, Reply
from support import TOKEN

from keepfs.alibaba.options import connect
from keepfs.alibaba.settings import parse_endpoint
from keepfs.errors import InvalidInputError, ProviderError, RefusedError

ID, SECRET = "ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET"


@pytest.fixture
def read(parse):
    from keepfs.alibaba.settings import read_settings

    return lambda *arguments: read_settings(parse(*arguments))


@pytest.fixture
def unset(monkeypatch):
    def unset(*names):
        for name in names:
            monkeypatch.delenv(name)

    return unset


def write_env(path=".env", **values):
    Path(path).write_text("".join(f"{name}={value}\n" for name, value in values.items()))


def test_flags_beat_the_environment_which_beats_the_file(read, unset):
    write_env(CMS_WORKSPACE="filed", **{ID: "filed-id"})
    unset(ID)
    assert (read().workspace, read().access_key_id) == ("team", "filed-id")
    assert read("-w", "flagged").workspace == read("-p", "flagged").workspace == "flagged"
    assert ID not in os.environ


def test_the_default_endpoint(read, unset):
    unset("CMS_ENDPOINT")
    assert str(read().endpoint) == "https://cms.cn-hangzhou.aliyuncs.com"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor(read, unset, encoding):
    unset("CMS_WORKSPACE", SECRET)
    Path("my.env").write_bytes(f'export CMS_WORKSPACE="mine"  # ours\r\n\r\n{SECRET}=abc\r\n'.encode(encoding))
    settings = read("-e", "my.env")
    assert (settings.workspace, settings.access_key_secret) == ("mine", "abc")


def test_a_virtualenv_named_env_is_passed_over(read, unset):
    unset("CMS_ENDPOINT")
    Path(".env").mkdir()
    assert read().workspace == "team"


def test_all_that_is_missing_is_named_at_once(parse, unset, dialled):
    unset(SECRET, "CMS_WORKSPACE")
    with pytest.raises(InvalidInputError, match=f"{SECRET}, CMS_WORKSPACE.*--access-key-secret, --workspace"):
        connect(parse())
    assert dialled == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-e", "absent.env"], "No such file"),
        (["-e", "binary.env"], "not text"),
        (["-e", "huge.env"], "over the limit"),
        (["-w", "a", "-p", "b"], "they differ"),
        (["--endpoint", ""], "--endpoint is empty"),
        (["--access-key-secret", "two words"], "more than a key"),
    ],
)
def test_bad_settings_name_the_cause(read, arguments, message):
    Path("binary.env").write_bytes(b"\x80\x00\x81")
    Path("huge.env").write_text("茶" * 400_000, encoding="utf-8")
    with pytest.raises(InvalidInputError, match=message):
        read(*arguments)


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("cms.cn-shanghai.aliyuncs.com", "https://cms.cn-shanghai.aliyuncs.com"),
        ("HTTPS://Gateway.example:8443/", "https://gateway.example:8443"),
        ("127.0.0.1.example", "https://127.0.0.1.example"),
        ("127.0.0.1:8080", "http://127.0.0.1:8080"),
        ("http://localhost:8080", "http://localhost:8080"),
        ("[::1]:8080", "http://[::1]:8080"),
        ("https://127.0.0.1:8080", "https://127.0.0.1:8080"),
    ],
)
def test_only_loopback_is_plain_http(text, parsed):
    assert str(parse_endpoint(text)) == parsed


@pytest.mark.parametrize(
    "text", ["http://host.example", "ftp://host.example", "127.0.0.1@host.example", "a.example/b", "a:99999", "[1]"]
)
def test_unusable_endpoints(text):
    with pytest.raises(InvalidInputError, match="endpoint"):
        parse_endpoint(text)


@pytest.mark.parametrize(
    "host", ["host.example", "cms.oss-cn-hangzhou.aliyuncs.com", "cms.cn-hangzhou.aliyuncs.com.example"]
)
def test_a_found_file_cannot_send_your_key_to_a_stranger(read, unset, host):
    unset("CMS_ENDPOINT")
    write_env(CMS_ENDPOINT=host)
    with pytest.raises(InvalidInputError, match=r"add `-e \.env`"):
        read()
    assert read("-e", ".env").endpoint.address == host
    unset(ID, SECRET)
    write_env(CMS_ENDPOINT=host, **{ID: "its-id", SECRET: "its-own"})
    assert read().endpoint.address == host


def test_a_found_file_may_choose_the_region(read, unset):
    unset("CMS_ENDPOINT")
    write_env(CMS_ENDPOINT="metrics.ap-southeast-1.aliyuncs.com")
    assert read().endpoint.address == "metrics.ap-southeast-1.aliyuncs.com"


def test_a_file_cannot_copy_variables_into_a_request(read, unset):
    unset("CMS_WORKSPACE")
    write_env(CMS_WORKSPACE=f"${{{SECRET}}}")
    assert read().workspace == f"${{{SECRET}}}"
    assert KEY_SECRET not in repr(read())


def test_connecting_is_one_call_to_the_endpoint_and_nowhere_else(parse, service, dialled):
    connect(parse("--endpoint", f"http://{service.endpoint}"))
    assert service.actions == ["ListMemoryStores"]
    assert [f"{host}:{port}" for host, port in dialled] == [service.endpoint]
    assert service.requests[0].headers["x-acs-credentials-provider"] == "static_ak"
    assert service.received(KEY_ID)
    assert not service.received(KEY_SECRET)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--access-key-id", "other"], "InvalidAccessKeyId.NotFound.*rejects the credentials"),
        (["--access-key-secret", "other"], "SignatureDoesNotMatch.*rejects the credentials"),
        (["-w", "other"], "WorkspaceNotExist.*Check the workspace"),
    ],
)
def test_connecting_fails_with_the_cause(parse, arguments, message):
    with pytest.raises(ProviderError, match=message):
        connect(parse(*arguments))


def test_another_kind_of_server_is_not_mounted(parse, service):
    service.outage = Reply(200, {"status": "ok"})
    with pytest.raises(ProviderError, match="Check the endpoint"):
        connect(parse())


def test_a_secret_given_as_the_workspace_is_not_sent(parse, service):
    with pytest.raises(RefusedError, match="the workspace holds"):
        connect(parse("-w", TOKEN))
    assert service.requests == []


def test_plain_http_goes_through_no_proxy(parse, service, monkeypatch):
    with FakeAgentLoop() as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.endpoint}")
        connect(parse())
    assert (proxy.actions, service.actions) == ([], ["ListMemoryStores"])


@pytest.mark.parametrize("package", ["dotenv", "alibabacloud_cms20240330"])
def test_a_missing_extra_gives_the_install_command(parse, monkeypatch, package):
    for module in ("settings", "service", "backend"):
        monkeypatch.delitem(sys.modules, f"keepfs.alibaba.{module}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ProviderError, match=r'pip install "\.\[alibaba\]"'):
        connect(parse())


def test_declaring_the_flags_loads_no_sdk():
    code = "import sys, keepfs.alibaba.options; print([m for m in sys.modules if 'cloud' in m or 'dotenv' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
