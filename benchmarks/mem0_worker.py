"""mem0's library for `benchmarks/users`, in its own environment. Each line in is a call, and each line out its time.

It has mem0's default store, Qdrant in this process, on disk. Its LLM and its own embedder are made and never called.
"""

import json
import os
import shutil
import sys
import time
import uuid

from mem0 import Memory

from keepfs.providers.local.models import LocalEmbedder

FOLDER = os.environ["MEM0_DIR"]
UNUSED = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}}


class Embedder:
    def __init__(self) -> None:
        self._model = LocalEmbedder()

    def embed(self, text: str, memory_action: str | None = None) -> list[float]:
        return [*map(float, self._model.embed_query(text))]

    def embed_batch(self, texts: list[str], memory_action: str | None = None) -> list[list[float]]:
        return [[*map(float, vector)] for vector in self._model.embed_documents(texts)]


def main() -> None:
    shutil.rmtree(f"{FOLDER}/qdrant", ignore_errors=True)
    store = {"provider": "qdrant", "config": {"path": f"{FOLDER}/qdrant", "on_disk": True, "embedding_model_dims": 384}}
    memory = Memory.from_config({"vector_store": store, "llm": UNUSED, "embedder": UNUSED})
    memory.embedding_model = embedder = Embedder()
    for line in sys.stdin:
        call, user, given = json.loads(line)
        started, used = time.perf_counter(), time.process_time()
        if call == "seed":
            payloads = [{"data": text, "user_id": user} for text in given]
            memory.vector_store.insert(embedder.embed_batch(given), payloads, [str(uuid.uuid4()) for _ in given])
        elif call == "add":
            assert memory.add([{"role": "user", "content": given}], user_id=user, infer=False)["results"]
        else:
            assert memory.search(given, filters={"user_id": user}, top_k=10)["results"]
        print([1000 * (time.perf_counter() - started), 1000 * (time.process_time() - used)], flush=True)


if __name__ == "__main__":
    main()
