"""Downloads from the Hugging Face hub, quietly."""

import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download, model_info
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from keepfs.errors import ProviderError

_LISTING_TIMEOUT = 5
# The client's log level and progress bars are process-wide.
_client_settings = threading.Lock()


def list_files(model: str) -> set[str]:
    """The names of a model's files. This also tests the connection, since a download would retry for minutes."""
    with _hub_call(model):
        return {file.rfilename for file in model_info(model, timeout=_LISTING_TIMEOUT).siblings or ()}


def download(model: str, names: Sequence[str], cache: Path) -> Path:
    """Fetches the files in order, and returns the model's folder."""
    with _hub_call(model):
        paths = [Path(hf_hub_download(model, name, cache_dir=cache)) for name in names]
    return paths[0].parents[names[0].count("/")]


@contextmanager
def _hub_call(model: str) -> Iterator[None]:
    """Silence the hub's client, and turn its errors into one ProviderError."""
    logger = logging.getLogger("huggingface_hub")
    with _client_settings:
        level = logger.level
        hide_bars = not (sys.stderr and sys.stderr.isatty()) and not are_progress_bars_disabled()
        logger.setLevel(logging.CRITICAL)
        if hide_bars:
            disable_progress_bars()
        try:
            yield
        except Exception as error:  # The client's exceptions change with the HTTP library under it.
            raise ProviderError(
                f"Could not download {model} ({_cause(error)}). Check its name and the connection to "
                "the model hub, or set model to a folder that holds it."
            ) from error
        finally:
            logger.setLevel(level)
            if hide_bars:
                enable_progress_bars()


def _cause(error: Exception) -> str:
    # Not the client's own text, which runs to many lines and may quote a malformed token.
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    return getattr(error, "strerror", None) or type(error).__name__
