"""What docs/coming-from.md promises to the users of other systems, beyond what the other folders test."""

from mount.conftest import ann, clock, mount, mount_points

__all__ = ["ann", "clock", "mount", "mount_points"]
