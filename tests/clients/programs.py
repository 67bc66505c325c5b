"""Runs programs with what install.sh installed. They get a scratch home, no telemetry, and no host but this one."""

import os
import shutil
import subprocess
from pathlib import Path

from support import PROJECT, need

HERE = Path(__file__).parent
# Read on import, before a fixture gives the test a cache folder of its own.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED = Path(os.environ.get("KEEPFS_TEST_CLIENTS") or _CACHE / "keepfs-ci-clients")


def run(folder, *command, **variables):
    need("the clients that tests/clients/install.sh installs", (INSTALLED / "installed").exists())
    env = {
        "HOME": str(folder),
        "PATH": f"{INSTALLED}/node_modules/.bin:{INSTALLED}/python/bin:/usr/bin:/bin",
        "MEM0_TELEMETRY": "false",
        "NODE_OPTIONS": f'--require "{HERE}/loopback/only.cjs"',
        "PYTHONPATH": os.pathsep.join([str(HERE / "loopback"), *map(str, variables.pop("python_path", ()))]),
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
    }
    done = subprocess.run(command, cwd=folder, env=env | variables, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def application(folder):
    """A Node.js project that has installed the TypeScript package from its tarball, away from the sources."""
    sources = shutil.copytree(
        PROJECT / "clients/typescript", folder / "sources", ignore=shutil.ignore_patterns("node_modules", "dist")
    )
    tarball = sources / run(sources, "npm", "pack", "--silent").split()[-1]
    project = folder / "application"
    project.mkdir()
    (project / "package.json").write_text('{"type": "module"}')
    run(project, "npm", "install", "--no-audit", "--no-fund", tarball)
    shutil.rmtree(sources)
    return project


def compile_strictly(project, *files):
    types = ("--typeRoots", INSTALLED / "node_modules/@types", "--types", "node", "--skipLibCheck")
    run(project, "tsc", "--strict", "--module", "nodenext", "--target", "es2022", "--lib", "es2022", *types, *files)
