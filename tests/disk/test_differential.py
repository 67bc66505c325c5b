"""Random calls by several users, on a mount and on a local folder. `SEEDS=100:300 pytest THIS_FILE` runs others."""

import os

from disk.choices import Choices
from disk.twins import Twins, local_oracle

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:8").split(":")))
MOUNTS, CALLS = 3, 250


def test_a_mount_does_what_a_local_folder_does(tmp_path_factory, new_sandbox):
    with local_oracle(tmp_path_factory.mktemp("oracle")) as oracle:
        sandbox = new_sandbox("--allow-other", size="20G").mount()
        runs = [(twins := Twins(oracle, sandbox.point, f"seed-{seed}"), Choices(twins, seed)) for seed in SEEDS]
        results = set()
        for _ in range(MOUNTS):
            for twins, choices in runs:
                for count in range(1, CALLS + 1):
                    results.add(str(twins.do(*choices.next()))[:20])
                    if count % 50 == 0:
                        twins.compare_contents()
                twins.close_files()
            sandbox.remount()
        for twins, _ in runs:
            twins.compare_metadata()
            twins.compare_contents()
    assert {"EACCES", "EPERM", "ENOTEMPTY", "ENAMETOOLONG", "EEXIST", "EISDIR", "ENOTDIR", "EINVAL"} <= results
    assert sandbox.server.control.fsck(sandbox.agent).ok
