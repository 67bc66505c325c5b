"""The sets that the ranking is trained and measured on, as stores. benchmarks/data/notes shows their layout."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from common import read_jsonl

from keepfs import Memory
from keepfs.agents.hooks.prompt import relevant
from keepfs.recall.weights import Weights

Question = dict[str, Any]

# Model-written. Each frame takes one question of the data set.
FRAMES = (
    "Hey, good morning! Before we get going on today's stuff I have a quick one for you. {} No rush, and don't change "
    "anything yet, just tell me what you think.",
    "ok so I've been staring at this for about an hour and I'm probably missing something obvious. {} Have a look "
    "around and let me know, then we can figure out the next step together. Thanks!",
    "That looks much better, thank you. One more thing that a colleague asked me in a meeting and I couldn't answer: "
    "{} Please keep it short, I need to paste it into a message afterwards.",
    "{}\n\nThink it through carefully and read whatever you need first. If you're not sure, say so rather than "
    "guessing. When you're done give me a summary of what you found and what you would do about it.",
)
# What people type all day, and what no memory should answer.
CHATTER = (
    "yes", "ok go ahead", "continue", "thanks, that works", "no, undo that", "try again", "looks good to me",
    "can you explain what you just did?", "hmm, that's not what I meant. Do it the other way please", "do it",
    "what do you think?", "make it shorter", "why?", "keep going, you're nearly there", "stop", "sounds good, do both",
    "I'm back from lunch, where were we?", "that didn't work, same thing as before", "option 2 please", "fix it",
)  # fmt: skip
# These are never trained on.
UNSEEN_FRAMES = (
    "I'm picking up the ticket Dana left half finished before her holiday and I don't have much context. {} Once "
    "that's clear we can draft a plan, but hold off on editing files until I've reviewed it.",
    "Right, new topic. My manager pinged me about this during standup and I promised a reply by lunch. {} A rough "
    "answer is fine as long as you flag the parts you're unsure of.",
    "{} I searched the wiki and came up empty, and the person who would know has left the company. Cite the files "
    "you relied on so I can double check.",
    "sorry, got distracted by a call. anyway!! {} also please stop apologising in every reply, it's driving me mad",
)


class TunableMemory(Memory):
    """The ranking's weights are no setting of the product. Only benchmarks change them."""

    def use(self, weights: Weights) -> None:
        self._weights = weights


class Store:
    def __init__(self, data: Path, work: Path, memories: list[dict[str, Any]] | None = None) -> None:
        """Import the memories of the folder `data`, or only some of them, into a store under `work`."""
        self.data = data
        self.memories = memories or read_jsonl(data / "memories.jsonl")
        self.questions: list[Question] = read_jsonl(data / "questions.jsonl")
        # Questions are asked the day after the last memory, so that results do not change with the calendar.
        now = max(datetime.fromisoformat(memory["created"]) for memory in self.memories) + timedelta(days=1)
        root = work / f"{data.parent.name}-{data.name}"
        is_new = not root.exists()
        Memory.init(root).close()
        self.memory = TunableMemory.open(root, clock=lambda: now, on_warning=self._stop)
        if is_new:
            for problem in self.memory.import_(memories or data / "memories.jsonl").problems:
                print(f"not imported: {problem}")

    @staticmethod
    def _stop(warning: str) -> None:
        raise SystemExit(f"The figures would not be what they say: {warning}")

    def told(self, prompt: str, mode: str) -> set[str | None]:
        """The refs of the memories that the prompt hook would tell."""
        return {hit.ref for hit in relevant(self.memory, prompt, mode)[:3]}


def stores_under(folder: Path, work: Path) -> list[Store]:
    paths = sorted(folder.glob("**/memories.jsonl"))
    if not paths:
        raise SystemExit(f"There is no memories.jsonl under {folder}.")
    return [Store(path.parent, work) for path in paths]
