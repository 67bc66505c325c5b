#!/usr/bin/env python3
"""Learn the ranking's weights and the relevance model, and measure them on stores that were left out.

Each FOLDER is a set, laid out as for benchmarks/recall. The weights in the repository are from LoCoMo, BEAM, FAQ and
history (see docs/benchmarks.md), benchmarks/data/notes and benchmarks/data/languages, with --prompts.

The candidates to learn from are picked by the present weights. So after a change to the signals, run --write twice.
"""

import argparse
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from common import print_table, read_jsonl, scratch
from fitting import Table, fit_order, fit_probability, matrix
from recall_sets import CHATTER, FRAMES, UNSEEN_FRAMES, Store, stores_under

from keepfs.recall import learned
from keepfs.recall.relevance import Clues
from keepfs.recall.scores import CIRCUMSTANCES
from keepfs.recall.search import Request, Search
from keepfs.recall.weights import Model, Weights

MODES = {"lexical": "BY_WORDS", "hybrid": "BY_MEANING"}
SECOND_PASS = {
    "early", "near", "phrase", "minor", "passage", "feedback", "request", "entity", "closeness",
    "meaning_request",
}  # fmt: skip
# The clues that may speak against relevance. No better match may ever make a hit less relevant.
AGAINST = {"bias", "store_size", "query_size", "sentences", "length", "usual_length", "unknown", "behind"}
RANKED = 70  # candidates for each question, to learn the order from
JUDGED = 10  # hits for each prompt, to learn relevance from
SMALL_STORES = (1, 2, 4, 8, 20, 40)
FEW_MEMORIES = 100  # in a smaller store the top ten say little, so the top three are measured
BANDS = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9, 1)


class Prompt(NamedTuple):
    text: str
    evidence: frozenset[str] = frozenset()
    half: int | None = None
    """For one of --prompts: which half of them it is in."""


class Example(NamedTuple):
    """One prompt to one store: the numbers of each candidate, and whether it is evidence."""

    store: Path
    prompt: Prompt
    rows: list[dict[str, float]]
    truth: list[bool]
    of_query: dict[str, float]
    worth: float = 1


def observe(store: Store, prompt: Prompt, mode: str, *, clues: bool) -> Example:
    runtime = store.memory._runtime
    request = Request(text=prompt.text, k=JUDGED, scope=runtime.scope, mode=mode)

    def look(judge: Any) -> Example:
        search = Search(request, judge, Weights(), lambda: runtime.models)
        shortlist = search.shortlist(search.size if clues else RANKED)
        found = search.clues(shortlist)
        rows = found.of_hits[:JUDGED] if clues else [candidate.signals for candidate in shortlist]
        entries = judge.entries(candidate.doc for candidate in shortlist[: len(rows)]).values()
        return Example(store.data, prompt, rows, [entry.ref in prompt.evidence for entry in entries], found.of_query)

    return runtime.read(look, depth="folders")


def questions(store: Store, *, answered: bool = True) -> list[Prompt]:
    prompts = (Prompt(question["query"], frozenset(question["evidence"])) for question in store.questions)
    return [prompt for prompt in prompts if bool(prompt.evidence) == answered]


def framed(prompts: list[Prompt], frames: tuple[str, ...]) -> list[Prompt]:
    return [prompt._replace(text=frames[n % len(frames)].format(prompt.text)) for n, prompt in enumerate(prompts)]


def is_notes(store: Store) -> bool:
    """Whether it is the kind of store that a hook mostly serves: statements that stand alone."""
    return all("kind" in memory for memory in store.memories)


def trials(stores: list[Store], strangers: list[Prompt], work: Path) -> Iterator[tuple[Store, Prompt]]:
    """Prompts to learn relevance from, over half of them with no answer. Small stores are made for some."""
    chance = random.Random(1)

    def some(prompts: list[Prompt], count: int) -> list[Prompt]:
        return chance.sample(prompts, min(count, len(prompts)))

    for store in stores:
        own = questions(store)
        foreign = [
            Prompt(p.text) for other in stores if other.data.parent != store.data.parent for p in questions(other)
        ]
        idle = [*strangers, *map(Prompt, CHATTER)]
        unanswered = [*questions(store, answered=False), *some(foreign, len(own) // 4)]
        prompts = [*own, *unanswered, *some(idle, len(own) * (4 if is_notes(store) else 1))]
        if is_notes(store):
            prompts += framed(some(own, len(own) // 2) + some(unanswered, len(own) // 4), FRAMES)
        yield from ((store, prompt) for prompt in prompts)
        for size in SMALL_STORES if is_notes(store) and len(store.memories) > max(SMALL_STORES) else ():
            for copy in range(max(1, 16 // size)):
                wanted = set().union(*(prompt.evidence for prompt in some(own, size)))
                memories = [memory for memory in store.memories if memory["ref"] in wanted]
                small = Store(store.data, work / f"small-{size}-{copy}", memories)
                answered = some([prompt for prompt in own if prompt.evidence & wanted], size)
                others = some([prompt for prompt in own if not prompt.evidence & wanted], (size + copy % 2) // 2)
                prompts = [*answered, *framed(answered[::3], FRAMES), *others, *some(idle, 2 * size)]
                yield from ((small, prompt) for prompt in prompts)


class Examples:
    """Examples as arrays, to fit a model to any part of them."""

    def __init__(self, examples: list[Example]) -> None:
        self.all = examples
        self.names = sorted({name for example in examples for row in example.rows for name in row})
        self.inputs = matrix([row for example in examples for row in example.rows], self.names)
        self.truth = np.array([truth for example in examples for truth in example.truth], float)
        self.query = np.repeat(np.arange(len(examples)), [len(example.rows) for example in examples])
        self.worth = np.array([example.worth for example in examples])[self.query]

    def rows(self, keep: Callable[[Example], bool]) -> Any:
        return np.array(list(map(keep, self.all)))[self.query]

    def order(self, keep: Callable[[Example], bool], without: set[str]) -> Table:
        rows = self.rows(keep)
        used = [name not in without for name in self.names]
        names = [name for name in self.names if name not in without]
        pieces = np.array([len(example.prompt.evidence) for example in self.all])[self.query]
        target = (self.truth * self.worth / pieces)[rows]
        signed = [name in CIRCUMSTANCES for name in names]
        return rounded(names, fit_order(self.inputs[rows][:, used], self.query[rows], target, signed))

    def probability(self, keep: Callable[[Example], bool]) -> Table:
        rows = self.rows(keep)
        signed = [name in AGAINST for name in self.names]
        return rounded(self.names, fit_probability(self.inputs[rows], self.truth[rows], self.worth[rows], signed))


def rounded(names: list[str], weights: Any) -> Table:
    return {name: round(float(weight), 2) for name, weight in zip(names, weights, strict=True) if round(weight, 2)}


class Trainer:
    def __init__(self, stores: list[Store], strangers: list[Prompt], mode: str, work: Path) -> None:
        self.mode = mode
        self._orders: dict[Path | None, tuple[Table, Table]] = {}
        ranked = [observe(store, prompt, mode, clues=False) for store in stores for prompt in questions(store)]
        # A large set counts for more than a small one, but not in proportion.
        sizes = Counter(example.store.parent for example in ranked)
        unit = len(ranked) / sum(size**0.4 for size in sizes.values())
        self.ranked = Examples([each._replace(worth=unit * sizes[each.store.parent] ** -0.6) for each in ranked])
        self.judged = [
            observe(store, prompt, mode, clues=True)._replace(worth=1 if is_notes(store) else 0.3)
            for store, prompt in trials(stores, strangers, work)
        ]
        with_hits = [example for example in self.judged if example.rows]
        self.answered = Examples([each._replace(rows=[each.of_query], truth=[any(each.truth)]) for each in with_hits])
        self.answers = Examples([example for example in with_hits if any(example.truth)])

    def model(self, unseen: Path | None = None, half: int = -1) -> Model:
        """A model that has not seen the stores under a folder, nor one half of --prompts."""

        def keep(example: Example) -> bool:
            return unseen not in (example.store, example.store.parent) and example.prompt.half != half

        if unseen not in self._orders:
            self._orders[unseen] = (self.ranked.order(keep, SECOND_PASS), self.ranked.order(keep, set()))
        first, second = self._orders[unseen]
        answered, answers = self.answered.probability(keep), self.answers.probability(keep)
        return Model(first=first, second=second, answered=answered, answers=answers)

    def report_recall(self, stores: list[Store]) -> None:
        """Whole recalls, each with a model that never saw its store, or any store of its set."""
        found = defaultdict(list)
        for store in stores:
            k = 3 if len(store.memories) < FEW_MEMORIES else 10
            for column, unseen in enumerate((store.data, store.data.parent)):
                self._use(store, self.model(unseen))
                for prompt in questions(store):
                    refs = {hit.ref for hit in store.memory.recall(prompt.text, mode=self.mode, k=k)}
                    share = len(refs & prompt.evidence) / len(prompt.evidence)
                    found[f"{store.data.parent.name}, recall@{k}", column].append(share)
                    if k == 3:
                        found[f"  {store.data.name}", column].append(share)
        rows = [[name, mean(found[name, 0]), mean(found[name, 1])] for name, column in found if not column]
        print_table([self.mode, "store left out", "set left out"], rows)

    def report_relevance(self, stores: list[Store], strangers: list[Prompt]) -> None:
        """How often hits of each relevance are evidence, and what the hook does, on stores and prompts left out."""
        outcomes = []
        seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for store, half in product(stores, (0, 1)):
            model = self.model(store.data, half)
            for each in self.judged:
                if each.store == store.data and (each.prompt.half or 0) == half:
                    clues = Clues(of_query=each.of_query, of_hits=each.rows)
                    outcomes += zip(clues.relevance(model), each.truth, strict=True)
            if is_notes(store):
                self._use(store, model)
                figures = seen[store.data.parent.name]
                step = max(1, sum(other.data.parent == store.data.parent for other in stores) - 1)
                figures["silent"] += [not store.told(p.text, self.mode) for p in strangers[::step] if p.half == half]
                own = questions(store)[half::2]
                for prompt, chatty in zip(own, framed(own, UNSEEN_FRAMES), strict=True):
                    told = store.told(prompt.text, self.mode)
                    figures["answer told"].append(bool(told & prompt.evidence))
                    figures["told per prompt"].append(len(told))
                    figures["told within chat"].append(bool(store.told(chatty.text, self.mode) & prompt.evidence))
        chances, truth = np.array(outcomes).T
        bands = [(low, high, (chances >= low) & (chances < high)) for low, high in pairwise(BANDS)]
        print_table(
            [f"relevance ({self.mode})", "hits", "mean", "are evidence"],
            [[f"{a} to {b}", at.sum(), chances[at].mean(), truth[at].mean()] for a, b, at in bands if at.any()],
        )
        columns = ["answer told", "told per prompt", "told within chat", "silent"]
        print_table(
            [f"the hook ({self.mode})", *columns],
            [[name, *(float(mean(row[c])) if row[c] else "" for c in columns)] for name, row in seen.items()],
        )

    @staticmethod
    def _use(store: Store, model: Model) -> None:
        store.memory.use(Weights(by_words=model, by_meaning=model))


def write(models: dict[str, Model]) -> None:
    lines = [
        '"""The weights of the ranking and of relevance. `benchmarks/train_ranking.py --write` writes this file."""',
        "",
    ]
    for mode, model in models.items():
        lines.append(f"{MODES[mode]}: dict[str, dict[str, float]] = {{")
        for part, table in model.as_dict().items():
            lines += [f'    "{part}": {{', *(f'        "{name}": {w},' for name, w in table.items()), "    },"]
        lines.append("}")
    Path(learned.__file__).write_text("\n".join(lines) + "\n", encoding="utf-8")


def read_strangers(path: Path | None) -> list[Prompt]:
    """Real prompts that concern none of the stores, in two halves that share no repository."""
    lines = read_jsonl(path) if path else []
    sources = sorted({line["repo"] for line in lines})
    return [Prompt(line["prompt"], half=sources.index(line["repo"]) % 2) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--prompts", type=Path, help="JSON lines with a `prompt` and its `repo`, about other projects")
    parser.add_argument("--write", action="store_true", help="write recall/learned.py, and measure nothing")
    parser.add_argument("--mode", choices=MODES, help="only this mode")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep stores and vectors here for the next run")
    options = parser.parse_args()
    strangers = read_strangers(options.prompts)
    models = {"lexical": Weights().by_words, "hybrid": Weights().by_meaning}
    with scratch(options.keep) as work:
        stores = [store for folder in options.folders for store in stores_under(folder, work)]
        for mode in [options.mode] if options.mode else MODES:
            trainer = Trainer(stores, strangers, mode, work)
            models[mode] = trainer.model()
            if not options.write:
                trainer.report_recall(stores)
                trainer.report_relevance(stores, strangers)
    if options.write:
        write(models)


if __name__ == "__main__":
    main()
