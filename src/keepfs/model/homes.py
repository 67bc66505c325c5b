"""keepfs's own folders, outside any store."""

import os


def cache_home() -> str:
    return _home("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache")


def config_home() -> str:
    return _home("XDG_CONFIG_HOME", "APPDATA", ".config")


def state_home() -> str:
    return _home("XDG_STATE_HOME", "LOCALAPPDATA", ".local/state")


def _home(xdg_variable: str, windows_variable: str, fallback: str) -> str:
    base = os.environ.get(xdg_variable) or (os.name == "nt" and os.environ.get(windows_variable))
    return os.path.abspath(os.path.join(base or os.path.join(os.path.expanduser("~"), fallback), "keepfs"))
