"""The `local` embedder and reranker, and the transformer that both run on."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from keepfs.errors import ProviderError
from keepfs.providers.local.bert import WORD_TABLE, WORD_VECTORS, convert
from keepfs.providers.local.files import DEFAULT_EMBEDDER, DEFAULT_RERANKER, SENTENCEPIECE, ModelFiles, find_model
from keepfs.providers.local.tensors import Tensors
from keepfs.system.files import replace_file
from keepfs.system.machine import cache_home

Result = TypeVar("Result")
Encode = Callable[[str, str | None], tuple[list[int], list[int]]]
"""From a text, or a pair of texts, to each token's number and which of the two it is from."""

_MAX_THREADS = 8
# Far more than any token holds. Cutting there saves tokenising a long text only to drop most of it.
_CHARACTERS_PER_TOKEN = 32
# Raise this when bert.py changes its results: it is in the names of converted files and of vector spaces.
_CONVERSION = 2
_FATAL_ONLY = 4
# ONNX exports often leave out the length a model was trained on. This is MiniLM's.
_USUAL_MAX_TOKENS = 256
_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
}


class LocalEmbedder:
    def __init__(
        self,
        *,
        model: str = DEFAULT_EMBEDDER,
        query_prefix: str = "",
        document_prefix: str = "",
        pooling: str | None = None,
        max_tokens: int | None = None,
    ) -> None:
        files = find_model(model)
        pooling = pooling or _declared_pooling(files)
        if pooling not in _POOLINGS:
            raise ProviderError(f"There is no pooling {pooling!r}. Set it to one of {', '.join(_POOLINGS)}.")
        _refuse_extra_layers(files)
        trained_length = files.settings("sentence_bert_config.json").get("max_seq_length")
        self._transformer = _Transformer(
            files,
            outputs=("last_hidden_state", "token_embeddings"),
            max_tokens=max_tokens or trained_length or _USUAL_MAX_TOKENS,
        )
        self._pool = _POOLINGS[pooling]
        self._query_prefix = query_prefix
        self._document_prefix = document_prefix
        self.name = (
            f"local:{model}:{files.weights.name}@{self._transformer.fingerprint}"
            f":{pooling}:{self._transformer.max_tokens}"
        )
        if query_prefix or document_prefix:
            self.name += f":{query_prefix!r}:{document_prefix!r}"

    def embed_documents(self, texts: Sequence[str]) -> list[Sequence[float]]:
        return _in_parallel(lambda text: self._embed(self._document_prefix + text), texts)

    def embed_query(self, text: str) -> Sequence[float]:
        return self._embed(self._query_prefix + text)

    def _embed(self, text: str) -> Sequence[float]:
        # A copy, since a view of one token would keep every token's vector alive.
        vector: Sequence[float] = self._pool(self._transformer.run(text)).copy()
        return vector


class LocalReranker:
    """A cross-encoder, which reads the query and a text together."""

    def __init__(self, *, model: str = DEFAULT_RERANKER, max_tokens: int = 512) -> None:
        self._model = model
        self._transformer = _Transformer(find_model(model), outputs=("logits",), max_tokens=max_tokens)

    def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        return _in_parallel(lambda text: self._relevance(query, text), texts)

    def _relevance(self, query: str, text: str) -> float:
        logits = self._transformer.run(query, text)
        if logits.size != 1:
            raise ProviderError(f"{self._model} gives {logits.size} scores for each text. Choose a model with one.")
        return (1 + math.tanh(logits.item() / 2)) / 2  # The sigmoid, in a form that cannot overflow.


class _Transformer:
    """A tokenizer and its ONNX model.

    Each text is run alone, on one thread. An int8 model takes its scales from the whole batch, so in a batch a
    text's result would depend on its neighbours. This also wastes nothing on padding, and leaves no threads
    spinning afterwards.
    """

    def __init__(self, files: ModelFiles, *, outputs: Sequence[str], max_tokens: int) -> None:
        """`outputs` names the model outputs that the caller can use, best first."""
        self._files = files
        with self._failures():
            self.max_tokens = min(max_tokens, _position_limit(files))
            is_xlm = files.settings("config.json").get("model_type") == "xlm-roberta"
            has_pieces = is_xlm and "logits" not in outputs and (files.folder / SENTENCEPIECE).is_file()
            self._encode = (_sentencepiece if has_pieces else _tokenizer)(files, self.max_tokens)
            self.fingerprint = files.fingerprint()
            if files.weights.suffix == ".onnx":
                self._session = _start_session(str(files.weights))
            else:
                self.fingerprint += f"-{_CONVERSION}"
                self._session = _start_converted(files, self.fingerprint)
                self._tensors = Tensors(files.weights)
        self._inputs = [value.name for value in self._session.get_inputs()]
        offered = [value.name for value in self._session.get_outputs()]
        usable = [name for name in outputs if name in offered]
        if not usable:
            raise ProviderError(
                f"{files.model} gives {', '.join(offered)}, not {outputs[0]}. "
                "An embedder needs an embedding model, and a reranker a cross-encoder."
            )
        self.output = usable[0]

    def run(self, text: str, pair: str | None = None) -> NDArray[np.float32]:
        """The output for one text, or one pair of texts."""
        with self._failures():
            ids, types = self._encode(self._clean(text), pair and self._clean(pair))
            columns = {
                "input_ids": ids,
                "attention_mask": [1] * len(ids),
                "token_type_ids": types,
                "position_ids": range(len(ids)),
            }
            feed: dict[str, Any] = {name: np.array([columns[name]], np.int64) for name in columns.keys() & self._inputs}
            if WORD_VECTORS in self._inputs:
                feed[WORD_VECTORS] = self._tensors.rows(WORD_TABLE, ids)[None]
            return np.asarray(self._session.run([self.output], feed)[0][0], np.float32)

    def _clean(self, text: str) -> str:
        # The tokenizer rejects lone surrogates, which arguments and file names can hold.
        return text[: self.max_tokens * _CHARACTERS_PER_TOKEN].encode(errors="replace").decode()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (ProviderError, ImportError):
            raise
        except Exception as error:  # onnxruntime and tokenizers have no narrower base class.
            raise ProviderError(
                f"Could not run {self._files.model} ({type(error).__name__}: {error}). "
                f"Replace the files in {self._files.folder}, or choose another model."
            ) from error


def _tokenizer(files: ModelFiles, max_tokens: int) -> Encode:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)

    def encode(text: str, pair: str | None) -> tuple[list[int], list[int]]:
        tokens = tokenizer.encode(text, pair)
        return tokens.ids, tokens.type_ids

    return encode


def _sentencepiece(files: ModelFiles, max_tokens: int) -> Encode:
    """XLM-RoBERTa's tokenizer, for single texts. It takes 60 MB this way, and 280 MB from tokenizer.json."""
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_file=str(files.folder / SENTENCEPIECE))
    opening, closing, unknown = 0, 2, 3  # the model numbers these its own way, and every other piece one higher

    def encode(text: str, _: str | None) -> tuple[list[int], list[int]]:
        numbers = pieces.encode(text)[: max(0, max_tokens - 2)]
        ids = [opening, *(number + 1 if number else unknown for number in numbers), closing]
        return ids, [0] * len(ids)

    return encode


def _in_parallel(work: Callable[[str], Result], texts: Sequence[str]) -> list[Result]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MAX_THREADS)) as pool:
        return list(pool.map(work, texts))


def _position_limit(files: ModelFiles) -> int:
    positions = files.settings("config.json").get("max_position_embeddings") or 512
    return int(min(positions, files.settings("tokenizer_config.json").get("model_max_length") or positions))


def _start_session(model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _start_converted(files: ModelFiles, fingerprint: str) -> Any:
    """Start a model that has only safetensors weights. It is converted to ONNX once, and kept in the cache."""
    cached = Path(cache_home(), "models", f"{fingerprint}.onnx")
    with suppress(Exception):  # Missing or damaged: either way it is made again.
        return _start_session(str(cached))

    model = convert(files)
    with suppress(OSError):  # A cache that cannot be written only costs time.
        cached.parent.mkdir(parents=True, exist_ok=True)
        replace_file(str(cached), model)
    return _start_session(model)


def _declared_pooling(files: ModelFiles) -> str:
    config = files.settings("1_Pooling/config.json")
    flags = [key for key, on in config.items() if on and key.startswith("pooling_mode_")]
    modes = [flag.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token") for flag in flags]
    return str(config.get("pooling_mode") or "+".join(modes) or "mean")


def _refuse_extra_layers(files: ModelFiles) -> None:
    layers = {module["type"].rpartition(".")[2] for module in files.settings("modules.json")}
    if extra := sorted(layers - {"Transformer", "Pooling", "Normalize"}):
        raise ProviderError(
            f"{files.model} has a layer that keepfs cannot run ({', '.join(extra)}). Choose another model."
        )
