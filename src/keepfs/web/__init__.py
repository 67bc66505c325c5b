"""The web page: HTML rendered from `Memory`'s answers, for `keepfs ui` and for the server."""
