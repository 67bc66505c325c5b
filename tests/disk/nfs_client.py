"""libnfs's own RPC layer, through ctypes: an independent client encodes each call and decodes each reply.

The structures follow libnfs-raw-nfs.h. A reply comes back as a namespace, with None for what it left out.
"""

import ctypes
import ctypes.util
import select
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

from support import need, unavailable

NFS, MOUNT = 100003, 100005
UNSTABLE, DATA_SYNC, FILE_SYNC = UNCHECKED, GUARDED, EXCLUSIVE = range(3)
PERM, NOENT, IO, ACCES, EXIST, NOTDIR, ISDIR, INVAL, FBIG, NOSPC, ROFS = 1, 2, 5, 13, 17, 20, 21, 22, 27, 28, 30
NAMETOOLONG, NOTEMPTY, STALE = 63, 66, 70
BADHANDLE, NOT_SYNC, TOOSMALL, BADTYPE, JUKEBOX = 10001, 10002, 10005, 10007, 10008
REGULAR, FOLDER, BLOCK, CHARACTER, LINK, SOCKET, FIFO = range(1, 8)
NOW = object()
WORD, HYPER, TEXT, EIGHT = c_uint32, c_uint64, c_char_p, ctypes.c_ubyte * 8


def record(base=ctypes.Structure, /, **fields):
    return type("Record", (base,), {"_fields_": list(fields.items())})


def maybe(kind):
    return record(follows=WORD, value=kind)


def chain(**fields):
    entry = type("Entry", (ctypes.Structure,), {})
    entry._fields_ = [*fields.items(), ("following", POINTER(entry))]
    return POINTER(entry)


def all_of(kind, names):
    return dict.fromkeys(names.split(), kind)


BYTES, TIME = record(length=WORD, start=POINTER(ctypes.c_char)), record(seconds=WORD, nanoseconds=WORD)
ATTRIBUTES = record(
    **all_of(WORD, "kind mode links uid gid"),
    **all_of(HYPER, "size used"),
    **all_of(WORD, "major minor"),
    **all_of(HYPER, "fsid number"),
    **all_of(TIME, "atime mtime ctime"),
)
AFTER = maybe(ATTRIBUTES)
WCC = record(before=maybe(record(size=HYPER, mtime=TIME, ctime=TIME)), after=AFTER)
WANTED = record(**all_of(maybe(WORD), "mode uid gid"), size=maybe(HYPER), atime=maybe(TIME), mtime=maybe(TIME))
NAMED = {"folder": BYTES, "name": TEXT}
SHOWN, CHANGED = {"attributes": AFTER}, {"wcc": WCC}
MADE = {"handle": maybe(BYTES), **SHOWN, **CHANGED}
ENTRY = {"number": HYPER, "name": TEXT, "cookie": HYPER}
PAGE = {"handle": BYTES, "cookie": HYPER, "verifier": EIGHT, "count": WORD}
HOW = record(ctypes.Union, wanted=WANTED, verifier=EIGHT, alignment=HYPER)
DEVICE = record(kind=WORD, wanted=WANTED, major=WORD, minor=WORD)
SIZES = all_of(WORD, "rtmax rtpref rtmult wtmax wtpref wtmult dtpref")
LIMITS = all_of(WORD, "links name_bytes no_trunc chown_restricted case_insensitive case_preserving")
# For each procedure: the fields of its arguments, of its reply on success, and of its reply on failure.
PROCEDURES = {
    "getattr": ({"handle": BYTES}, {"attributes": ATTRIBUTES}, {}),
    "setattr": ({"handle": BYTES, "wanted": WANTED, "guard": maybe(TIME)}, CHANGED, CHANGED),
    "lookup": (NAMED, {"handle": BYTES, **SHOWN, "folder": AFTER}, {"folder": AFTER}),
    "access": ({"handle": BYTES, "access": WORD}, {**SHOWN, "access": WORD}, SHOWN),
    "readlink": ({"handle": BYTES}, {**SHOWN, "target": TEXT}, SHOWN),
    "read": (
        {"handle": BYTES, "offset": HYPER, "count": WORD},
        {**SHOWN, "count": WORD, "eof": WORD, "data": BYTES},
        SHOWN,
    ),
    "write": (
        {"handle": BYTES, "offset": HYPER, "count": WORD, "stable": WORD, "data": BYTES},
        {**CHANGED, "count": WORD, "committed": WORD, "verifier": EIGHT},
        CHANGED,
    ),
    "create": ({**NAMED, "mode": WORD, "how": HOW}, MADE, CHANGED),
    "mkdir": ({**NAMED, "wanted": WANTED}, MADE, CHANGED),
    "symlink": ({**NAMED, "wanted": WANTED, "target": TEXT}, MADE, CHANGED),
    "mknod": ({**NAMED, "what": DEVICE}, MADE, CHANGED),
    "remove": (NAMED, CHANGED, CHANGED),
    "rmdir": (NAMED, CHANGED, CHANGED),
    "rename": ({**NAMED, "target": BYTES, "new_name": TEXT}, *[{"source": WCC, "target": WCC}] * 2),
    "link": ({"handle": BYTES, **NAMED}, *[SHOWN | CHANGED] * 2),
    "readdir": (PAGE, {**SHOWN, "verifier": EIGHT, "entries": chain(**ENTRY), "eof": WORD}, SHOWN),
    "readdirplus": (
        {**PAGE, "most": WORD},
        {**SHOWN, "verifier": EIGHT, "entries": chain(**ENTRY, **SHOWN, handle=maybe(BYTES)), "eof": WORD},
        SHOWN,
    ),
    "fsstat": ({"handle": BYTES}, {**SHOWN, **all_of(HYPER, "total free available files free_files")}, SHOWN),
    "fsinfo": ({"handle": BYTES}, {**SHOWN, **SIZES, "file_bytes": HYPER, "delta": TIME, "properties": WORD}, SHOWN),
    "pathconf": ({"handle": BYTES}, SHOWN | LIMITS, SHOWN),
    "commit": ({"handle": BYTES, "offset": HYPER, "count": WORD}, {**CHANGED, "verifier": EIGHT}, CHANGED),
}
CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_void_p)


def wanted(**given):
    def one(value):
        if value is NOW:
            return (1,)  # SET_TO_SERVER_TIME
        if isinstance(value, tuple):
            return 2, value  # SET_TO_CLIENT_TIME
        return 1, value

    return WANTED(**{name: one(value) for name, value in given.items()})


def plain(value):
    """Copy a reply into Python values, since libnfs frees it when its callback returns."""
    if isinstance(value, BYTES):
        return ctypes.string_at(value.start, value.length)
    if isinstance(value, EIGHT):
        return bytes(value)
    if isinstance(value, TIME):
        return value.seconds, value.nanoseconds
    if isinstance(value, ctypes._Pointer):
        entries = []
        while value:
            entries.append(plain(value.contents))
            value = value.contents.following
        return entries
    if not isinstance(value, ctypes.Structure):
        return value
    if hasattr(value, "follows"):
        return plain(value.value) if value.follows else None
    return SimpleNamespace(**{name: plain(getattr(value, name)) for name, _ in value._fields_ if name != "following"})


def library():
    need("libnfs")
    if not (name := ctypes.util.find_library("nfs")) or not hasattr(loaded := ctypes.CDLL(name), "rpc_nfs3_null_async"):
        unavailable("libnfs 4 or 5 is missing")
    loaded.rpc_init_context.restype = loaded.libnfs_authunix_create.restype = c_void_p
    return loaded


class Client:
    """`client.lookup(folder, b"name")` waits for its reply. `start` and `finish` let several be under way."""

    lib = None

    def __init__(self, port, uid=0, gid=0, groups=()):
        self.lib = Client.lib = Client.lib or library()
        self.rpc, self._callbacks = c_void_p(self.lib.rpc_init_context()), []
        auth = self.lib.libnfs_authunix_create(b"test", uid, gid, len(groups), (WORD * len(groups))(*groups))
        self.lib.rpc_set_auth(self.rpc, c_void_p(auth))
        self.finish(self._begin(lambda done: self.lib.rpc_connect_async(self.rpc, b"127.0.0.1", port, done, None)))

    def __getattr__(self, name):
        if name not in PROCEDURES:
            raise AttributeError(name)

        def call(*arguments, status=0):
            reply = self.finish(self.start(name, *arguments))
            assert status is None or reply.status == status, (name, reply.status)
            return reply

        return call

    def start(self, name, *arguments):
        given, good, bad = PROCEDURES[name]
        result = record(status=WORD, body=record(ctypes.Union, good=record(**good), bad=record(**bad)))

        def decode(address):
            reply = result.from_address(address)
            return SimpleNamespace(
                status=reply.status, **vars(plain(reply.body.bad if reply.status else reply.body.good))
            )

        values = (
            BYTES(len(value), ctypes.create_string_buffer(value, len(value))) if kind is BYTES else value
            for kind, value in zip(given.values(), arguments, strict=False)
        )
        return self._call(f"nfs3_{name}", decode, ctypes.byref(record(**given)(*values)))

    def finish(self, replies):
        while not replies:
            poll = select.poll()
            poll.register(self.lib.rpc_get_fd(self.rpc), self.lib.rpc_which_events(self.rpc))
            ready = poll.poll(60_000)
            assert ready, "No reply came."
            self.lib.rpc_service(self.rpc, ready[0][1])
        assert not isinstance(replies[0], Exception), replies[0]
        return replies[0]

    def bare(self, name, *arguments, decode=bool):
        return self.finish(self._call(name, decode, *arguments))

    def mount(self, path):
        """Call MNT, and return the status and the handle."""

        def decode(address):
            reply = record(status=WORD, handle=BYTES).from_address(address)
            return reply.status, None if reply.status else plain(reply.handle)

        return self.bare("mount3_mnt", path.encode(), decode=decode)

    def new_file(self, folder, name, data=b"", **given):
        handle = self.create(folder, name, GUARDED, HOW(wanted(**{"mode": 0o644} | given))).handle
        if data:
            self.write(handle, 0, len(data), UNSTABLE, data)
        return handle

    def new_folder(self, folder, name, **given):
        return self.mkdir(folder, name, wanted(**{"mode": 0o755} | given)).handle

    def next_xid(self, xid):
        self.lib.rpc_set_next_xid(self.rpc, xid)

    def close(self):
        if self.rpc:
            self.lib.rpc_destroy_context(self.rpc)
        self.rpc = None

    def _call(self, name, decode, *arguments):
        send = getattr(self.lib, f"rpc_{name}_async")
        return self._begin(lambda done: send(self.rpc, done, *arguments, None), decode)

    def _begin(self, send, decode=bool):
        replies = []

        def done(_, status, data, __):
            replies.append(RuntimeError(ctypes.string_at(data) if data else status) if status else decode(data))

        self._callbacks.append(CALLBACK(done))
        assert send(self._callbacks[-1]) == 0
        return replies
