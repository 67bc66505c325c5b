"""How long a recall may wait for what it needs to go by meaning. Past that, it answers with what it has."""

from contextvars import ContextVar
from math import inf

from keepfs.model.value import Value


class Patience(Value):
    download: float
    """Seconds for a model to arrive, from when its download was first started."""
    small_store: float
    """Seconds for embedding new memories, in a store of up to `SMALL_STORE`."""
    large_store: float
    loading: float = inf
    """Seconds for a local model to load, which on a busy machine can be longer than a host waits for a hook."""
    is_heard: bool = True
    """Whether a warning reaches anyone. If not, one that is given only once is kept for another caller."""


SMALL_STORE = 5000

ENDLESS = Patience(download=inf, small_store=inf, large_store=inf)
"""For a call that names its mode."""
USUAL = Patience(download=20, small_store=inf, large_store=0.25)
SERVING = Patience(download=5, small_store=5, large_store=0.25)
"""For MCP and the page, whose clients give up on a slow answer."""
HURRIED = Patience(download=0, small_store=0.25, large_store=0.05, loading=2, is_heard=False)
"""For a hook."""
WRITING = Patience(download=0, small_store=0.02, large_store=0.02, is_heard=False)
"""For a write, which looks for what it may correct."""

in_a_hurry: ContextVar[bool] = ContextVar("in_a_hurry", default=False)
"""Set by a hook before it opens a store. A purge that waits to be finished is then left to another process."""

works_ahead: ContextVar[bool] = ContextVar("works_ahead", default=False)
"""Set for work that nobody has asked for. It makes no index anew, since someone may be deleting the folder."""
