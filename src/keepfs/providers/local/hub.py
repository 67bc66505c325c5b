"""Downloads from the Hugging Face hub, quietly."""

import hashlib
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, model_info
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from keepfs.errors import ProviderError

OnStart = Callable[[Path, int], None]
"""Is told of each large file before it is fetched: where it will grow, and to what size. It may raise to refuse it."""

_LISTING_TIMEOUT = 5
# The client's log level and progress bars are process-wide.
_client_settings = threading.Lock()


def list_files(model: str, revision: str | None) -> set[str]:
    """The names of a model's files. This also tests the connection, since a download would retry for minutes."""
    with _hub_call(model):
        return {
            file.rfilename for file in model_info(model, revision=revision, timeout=_LISTING_TIMEOUT).siblings or ()
        }


def download(model: str, revision: str | None, names: Sequence[str], repository: Path, on_start: OnStart) -> Path:
    """Fetches the files in order into the model's place in the cache, and returns their folder. Hold its lock."""
    paths = []
    with _hub_call(model):
        for name in names:
            if not name.endswith("config.json"):
                _fetch_blob(hf_hub_url(model, name, revision=revision), repository / "blobs", on_start)
            paths.append(Path(hf_hub_download(model, name, revision=revision, cache_dir=repository.parent)))
    return paths[0].parents[names[0].count("/")]


def _fetch_blob(url: str, blobs: Path, on_start: OnStart) -> None:
    """Put a large file where the client will find it. The client itself starts over after an interruption."""
    about = get_hf_file_metadata(url)
    # Only a large file is named by its SHA-256.
    if not (about.etag and about.size and re.fullmatch("[0-9a-f]{64}", about.etag)) or (blobs / about.etag).exists():
        return
    part = blobs / f"{about.etag}.part"
    on_start(part, about.size)
    blobs.mkdir(parents=True, exist_ok=True)
    with part.open("ab") as file:
        if file.tell() < about.size:
            http_get(url, file, resume_size=file.tell(), headers=build_hf_headers(), expected_size=about.size)
    with part.open("rb") as written:
        is_sound = hashlib.file_digest(written, "sha256").hexdigest() == about.etag
    if not is_sound:
        part.unlink()
        raise OSError(0, "a file arrived damaged")
    part.replace(blobs / about.etag)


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
        except ProviderError:
            raise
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
