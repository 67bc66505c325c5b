"""Install keepfs from this clone into .venv, then run one of:

  python3 run.py demo                      the demo
  python3 run.py quick [PYTEST OPTIONS]    the fast tests that need no services
  python3 run.py test [PYTEST OPTIONS]     all the tests

KEEPFS_TEST_VENV names another folder than .venv, such as one for each version of Python."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

CLONE = Path(__file__).resolve().parent
VENV = Path(os.environ.get("KEEPFS_TEST_VENV") or CLONE / ".venv").resolve()
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CORES = min(os.cpu_count() or 1, 4)
# With worksteal an idle worker takes tests from a busy one, so that none is left alone with the slow ones at the end.
PYTEST = ["-m", "pytest", "--dist=worksteal"]
# For each job: what pip installs, and the arguments for Python.
JOBS = {
    "demo": (".[semantic]", ["examples/demo/demo.py"]),
    "quick": (".[server,test]", [*PYTEST, f"-n{CORES + 1}", "--quick", "--durations=5", "--durations-min=5"]),
    # Two workers to a core, since many of these tests wait on servers and timeouts.
    "test": (".[all,dev]", [*PYTEST, f"-n{2 * CORES}"]),
}


def run(*command, failure):
    if subprocess.call([str(part) for part in command], cwd=CLONE):
        sys.exit(failure)


def install(job, target):
    """Does nothing if this job was installed before, and pyproject.toml and the clone's path are as they were then."""
    wanted = hashlib.sha256((CLONE / "pyproject.toml").read_bytes() + os.fsencode(CLONE)).hexdigest()
    receipt = VENV / f"installed-for-{job}"
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing keepfs from this clone into {VENV} ...", flush=True)
    run(sys.executable, "-m", "venv", VENV, failure="On Debian and Ubuntu, first: apt install python3-venv")
    run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", target, failure="pip failed: see above.")
    receipt.write_text(wanted)


def main():
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("keepfs needs Python 3.11 or later. Run this with one, such as python3.11.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    target, arguments = JOBS[sys.argv[1]]
    install(sys.argv[1], target)
    sys.exit(subprocess.call([str(PYTHON), *arguments, *sys.argv[2:]], cwd=CLONE))


if __name__ == "__main__":
    main()
