"""`python3 run.py demo` or `python3 run.py test`: install keepfs from this clone into .venv, then run that."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

CLONE = Path(__file__).resolve().parent
VENV = CLONE / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
JOBS = {
    "demo": (".", ["examples/demo/demo.py"]),
    # Two workers to a core, since many tests wait on servers and timeouts.
    "test": (".[all,dev]", ["-m", "pytest", "-n", str(2 * min(os.cpu_count() or 1, 4))]),
}


def run(*command, failure):
    if subprocess.call([str(part) for part in command], cwd=CLONE):
        sys.exit(failure)


def install(job, target):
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
