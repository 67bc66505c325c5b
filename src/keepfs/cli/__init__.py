"""The `keepfs` command. It parses, calls `Memory` and prints, and holds no rule of its own."""

import gc
import os
import sys


def main(argv: list[str] | None = None) -> int:
    """Run a command line in the resident process if one answers, and otherwise here."""
    # Start-up makes many objects and no garbage, so collecting during it and at exit is wasted time.
    gc.disable()
    from keepfs.cli import relay
    from keepfs.system import resident

    call = relay.Call(sys.argv[1:] if argv is None else argv)
    may_relay = call.command in relay.RELAYED and resident.is_allowed()
    try:
        status = relay.relay(call) if may_relay else None
    except (KeyboardInterrupt, OSError) as error:
        from keepfs.cli import app

        return app.cut_short(call, error)
    if status is not None:
        if argv is None:
            os._exit(status)  # all is printed, and an orderly exit would add a tenth to the time
        return status

    from keepfs.cli import app

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    status = app.run(call)
    if may_relay and call.root and call.idle_seconds:
        resident.start(call.root)
    if call.command == "hook":
        os._exit(status)  # the host would wait for an orderly exit, and the hook's thread may be stuck
    return status
