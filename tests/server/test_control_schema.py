"""Schemathesis against a real server, from the description that it serves."""

import subprocess
import sys

from servers import Server
from support import need

_CONFIG = """
[[operations]]
include-path = "/v1/enroll"
# It wants an enroll token, and is given the admin's.
checks.ignored_auth.enabled = false

[[operations]]
include-path-regex = "/(enroll-token|enrollments.*|revoke|reassign|fork|fsck|snapshots.*)$"
parameters = { "path.agent_id" = "known" }
"""


def test_the_control_api_keeps_to_its_description(tmp_path):
    need("schemathesis")
    (tmp_path / "schemathesis.toml").write_text(_CONFIG)
    with Server(tmp_path, log_level="error", auth_failures_per_minute=100_000) as server:
        server.control.allocate("known")
        options = {
            "--header": f"Authorization: Bearer {server.admin_token}",
            "--include-path-regex": "^/(v1/(entities|agents|tenants|enroll|authorities)|healthz|readyz|metrics)",
            "--checks": "all",
            "--phases": "coverage,fuzzing",
            "--max-examples": "5",
            "--seed": "1",
            "--generation-database": "none",
            "--suppress-health-check": "all",
            "--request-timeout": "60",
        }
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += [f"{name}={value}" for name, value in options.items()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"level": "error"' not in server.log.read_text()
    assert {"disk.create", "token.issue", "disk.reassign", "owner.budget"} <= {
        one["action"] for one in server.audited()
    }
