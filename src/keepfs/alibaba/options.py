"""The flags of `--backend agentloop`. The SDK takes half a second to import, so only `connect` loads it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from keepfs.errors import ProviderError
from keepfs.extras import missing_extra

if TYPE_CHECKING:
    from keepfs.tree.backend import Backend


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("options of --backend agentloop").add_argument
    add("-e", "--env", metavar="FILE", help="a file that sets the variables below (./.env)")
    add("--endpoint", metavar="HOST", help="the service's host (CMS_ENDPOINT, or that of cn-hangzhou)")
    add("-w", "--workspace", metavar="NAME", help="the CMS workspace (CMS_WORKSPACE)")
    add("-p", "--project", metavar="NAME", help="the same as --workspace")
    add("--access-key-id", metavar="ID", help="the AccessKey's id (ALIBABA_CLOUD_ACCESS_KEY_ID)")
    add("--access-key-secret", metavar="SECRET", help="shows in `ps`: prefer ALIBABA_CLOUD_ACCESS_KEY_SECRET")


def connect(options: Namespace) -> Backend:
    """Open the back end, and check its endpoint, key and workspace with one call."""
    try:
        from keepfs.alibaba.settings import read_settings

        settings = read_settings(options)
        from keepfs.alibaba.backend import AgentLoop
        from keepfs.alibaba.service import Service
    except ImportError:
        raise ProviderError(missing_extra("alibaba", "--backend agentloop")) from None
    backend = AgentLoop(Service(settings))
    backend.check()
    return backend
