"""Operations on names in folders. The caller checks permissions: on a FUSE mount, that is the kernel."""

from __future__ import annotations

import errno
import stat

from keepfs.disk.core.inventory import Node
from keepfs.disk.core.volume import Volume
from keepfs.disk.core.waits import failure
from keepfs.wire import limits
from keepfs.wire.messages import ROOT, Inode

_KINDS = {stat.S_IFREG, stat.S_IFDIR, stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK}


class Names:
    """Each method runs under the volume's lock, and raises OSError or Wait before it changes anything."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._inventory = volume.inventory

    def lookup(self, parent: int, name: bytes) -> Inode | None:
        child = self._child(self._folder(parent), name)
        return child.inode if child else None

    def listing(self, folder: int) -> list[tuple[bytes, int]]:
        return list(self._inventory.names(self._folder(folder)).items())

    def parent(self, folder: int) -> int:
        return self._inventory.parents.get(folder, ROOT)

    def create(
        self, parent: int, name: bytes, mode: int, uid: int, gid: int, *, device: int = 0, target: bytes = b""
    ) -> Inode:
        folder = self._vacant(parent, name)
        now = self._volume.prepare_change()
        if len(target) > limits.TARGET_BYTES:
            raise failure(errno.ENAMETOOLONG)
        kind = mode & ~0o7777  # not S_IFMT, so that stray high bits are refused
        if kind == stat.S_IFLNK:
            if not target or b"\0" in target:
                raise failure(errno.ENOENT)
        elif target or kind not in _KINDS:
            raise failure(errno.EINVAL)
        if not uid and folder.inode.uid and self._is_in_store(parent):
            uid, gid = folder.inode.uid, folder.inode.gid  # the memory tree writes as root, for the store's owner
        if folder.inode.mode & stat.S_ISGID:
            gid = folder.inode.gid
            if stat.S_ISDIR(mode):
                mode |= stat.S_ISGID
        self._volume.check_room(limits.INODE_CHARGE + limits.LINK_CHARGE + len(target))
        node = self._new(Inode(0, mode, uid, gid, device=device, target=target), now)
        self._attach(folder, name, node, now)
        return node.inode

    def create_unnamed(self, mode: int, uid: int, gid: int) -> Inode:
        """Create a file with no name. The caller must `link` it once it is complete, or else release it."""
        now = self._volume.prepare_change()
        self._volume.check_room(limits.INODE_CHARGE + limits.LINK_CHARGE)
        return self._new(Inode(0, mode, uid, gid), now).inode

    def link(self, number: int, parent: int, name: bytes, *, replace: bool = False) -> Inode:
        node = self._inventory.node(number)
        folder = self._live_folder(parent)
        old = self._child(folder, name)
        now = self._volume.prepare_change()
        if old and (not replace or old is node):
            raise failure(errno.EEXIST)
        if _is_folder(node):
            raise failure(errno.EPERM)
        if node.inode.links >= limits.LINKS:
            raise failure(errno.EMLINK)
        if old:
            _check_removable(old, as_folder=False)
            self._remove(folder, name, old, now)
        else:
            self._volume.check_room(limits.LINK_CHARGE)
        if not node.inode.links:  # after a kill, the server drops what it has of a file with no name
            self._volume.pending.restate(node, 0)
        self._attach(folder, name, node, now)
        return node.inode

    def remove(self, parent: int, name: bytes, *, as_folder: bool) -> None:
        folder = self._folder(parent)
        node = self._existing(folder, name)
        now = self._volume.prepare_change(frees=True)
        _check_removable(node, as_folder=as_folder)
        self._remove(folder, name, node, now)

    def rename(self, parent: int, name: bytes, new_parent: int, new_name: bytes, *, replace: bool = True) -> None:
        source = self._folder(parent)
        target = self._live_folder(new_parent)
        node = self._existing(source, name)
        old = self._child(target, new_name)
        now = self._volume.prepare_change()
        if old and not replace:
            raise failure(errno.EEXIST)
        if old is node:
            return
        self._check_outside(node, new_parent)
        if old:
            _check_removable(old, as_folder=_is_folder(node))
            self._remove(target, new_name, old, now)
        self._detach(source, name, node, now)
        self._attach(target, new_name, node, now)

    def exchange(self, parent: int, name: bytes, other_parent: int, other_name: bytes) -> None:
        folder = self._folder(parent)
        other_folder = self._folder(other_parent)
        node = self._existing(folder, name)
        other = self._existing(other_folder, other_name)
        now = self._volume.prepare_change()
        if node is not other:
            self._check_outside(node, other_parent)
            self._check_outside(other, parent)
            self._detach(folder, name, node, now)
            self._detach(other_folder, other_name, other, now)
            self._attach(folder, name, other, now)
            self._attach(other_folder, other_name, node, now)

    def _folder(self, number: int) -> Node:
        if not _is_folder(node := self._inventory.node(number)):
            raise failure(errno.ENOTDIR)
        return node

    def _live_folder(self, number: int) -> Node:
        """A folder that has not been removed, and so can take a new name."""
        if not (folder := self._folder(number)).inode.links:
            raise failure(errno.ENOENT)
        return folder

    def _child(self, folder: Node, name: bytes) -> Node | None:
        if len(name) > limits.NAME_BYTES:
            raise failure(errno.ENAMETOOLONG)
        if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
            raise failure(errno.EINVAL)
        return self._inventory.child(folder, name)

    def _existing(self, folder: Node, name: bytes) -> Node:
        if not (node := self._child(folder, name)):
            raise failure(errno.ENOENT)
        return node

    def _vacant(self, parent: int, name: bytes) -> Node:
        """The folder `parent`, after checking that it does not have this name."""
        folder = self._live_folder(parent)
        if self._child(folder, name):
            raise failure(errno.EEXIST)
        return folder

    def _is_in_store(self, folder: int) -> bool:
        """Whether this is the folder `.keepfs` at the disk's top, or one below it."""
        while self.parent(folder) != ROOT:
            folder = self.parent(folder)
        return folder != ROOT and (store := self.lookup(ROOT, b".keepfs")) is not None and store.number == folder

    def _check_outside(self, node: Node, folder: int) -> None:
        """Refuse to move a folder into itself, or into a folder below it."""
        while _is_folder(node) and folder != ROOT:
            if folder == node.inode.number:
                raise failure(errno.EINVAL)
            folder = self.parent(folder)

    def _new(self, inode: Inode, now: int) -> Node:
        volume = self._volume
        inode.number = volume.next_inode
        volume.next_inode += 1
        inode.atime = inode.mtime = inode.ctime = now
        volume.used += limits.charge(inode)
        node = self._inventory.add(inode)
        volume.pending.changed(node)
        return node

    def _attach(self, folder: Node, name: bytes, node: Node, now: int) -> None:
        folder.names[name] = node.inode.number
        if _is_folder(node):
            self._inventory.parents[node.inode.number] = folder.inode.number
        self._count(folder, name, node, now, 1)

    def _detach(self, folder: Node, name: bytes, node: Node, now: int) -> None:
        if folder.is_listed:
            del folder.names[name]
        else:
            folder.names[name] = 0
        self._count(folder, name, node, now, -1)

    def _remove(self, folder: Node, name: bytes, node: Node, now: int) -> None:
        self._detach(folder, name, node, now)
        self._inventory.parents.pop(node.inode.number, None)
        self._volume.drop_if_unused(node)

    def _count(self, folder: Node, name: bytes, node: Node, now: int, step: int) -> None:
        """Update counts, times and usage for a name that was added (`step` is 1) or removed (-1)."""
        above = folder.inode
        inode = node.inode
        above.size += step
        if _is_folder(node):
            above.subfolders += step
        inode.links += step
        above.mtime = above.ctime = inode.ctime = now
        self._volume.used += step * limits.LINK_CHARGE
        self._volume.pending.changed(node)
        self._volume.pending.named(folder, name, inode.number if step > 0 else 0)


def _is_folder(node: Node) -> bool:
    return stat.S_ISDIR(node.inode.mode)


def _check_removable(node: Node, *, as_folder: bool) -> None:
    if _is_folder(node) != as_folder:
        raise failure(errno.ENOTDIR if as_folder else errno.EISDIR)
    if as_folder and node.inode.size:
        raise failure(errno.ENOTEMPTY)
