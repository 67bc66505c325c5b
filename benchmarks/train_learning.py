"""Fit the direction by which `keepfs.learning` judges a prompt's meaning. Needs the default embedder.

It learns from `data/learning/prompts.jsonl` alone, which is model-written and model-labelled. Run it after a change to
that file or of the default embedder.
"""

import json
from pathlib import Path

import numpy as np
from fitting import fit_probability

from keepfs.learning.judge import DIRECTION
from keepfs.providers.local.files import DEFAULT_EMBEDDER
from keepfs.providers.local.models import LocalEmbedder
from keepfs.recall.meaning import unit_rows

PROMPTS = Path(__file__).parent / "data" / "learning" / "prompts.jsonl"
WORTH = 0.3
"""Of each prompt, against the pull of the weights towards 0. There are fewer prompts than dimensions."""


def main() -> None:
    rows = [json.loads(line) for line in PROMPTS.read_text(encoding="utf-8").splitlines()]
    vectors = unit_rows(LocalEmbedder().embed_documents([row["prompt"] for row in rows]), len(rows), None)
    centre = vectors.mean(axis=0)
    inputs = (vectors - centre).astype(float)
    truth = np.array([row["lasting"] for row in rows], float)
    direction = fit_probability(inputs, truth, np.full(len(rows), WORTH), [True] * len(centre))
    direction /= (inputs @ direction).std()
    fitted = {
        "model": DEFAULT_EMBEDDER,
        "bias": round(-centre @ direction, 3),
        "direction": direction.round(3).tolist(),
    }
    Path(DIRECTION).write_text(json.dumps(fitted) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
