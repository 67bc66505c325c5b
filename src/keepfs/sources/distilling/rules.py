"""Word a lesson with no model: the person's own sentences, or a failure with what mended it."""

from __future__ import annotations

import re

from keepfs.gate.secrets import redacted
from keepfs.learning.judge import judge
from keepfs.learning.plain import asked_to_keep, kind_of, with_their_sense
from keepfs.sources.distilling.moments import Fix, Moment, Said
from keepfs.sources.distilling.proposals import Lesson

# A person reads each proposal, so the bar is higher than for a hook's request, which a model then judges.
_LEAST_SCORE = 0.5
_FOR_A_REJECTION = 1.0  # someone who stops a tool to type is correcting the agent
_FOR_A_FIX = 1.0
_ASKED = 100.0
_ERROR = re.compile(
    r"(?i)error|fatal|fail|not found|no such|cannot|can't|unable|denied|refused|missing|invalid|unknown"
)
_ERROR_CHARS = 200


def by_rules(moment: Moment) -> Lesson | None:
    if isinstance(moment, Fix):
        return _trap(moment)
    assert isinstance(moment, Said)
    typed = moment.text.partition(" ")[2] if moment.how == "command" else moment.text
    text, score = asked_to_keep(typed), _ASKED
    if not text:
        verdict = judge(typed)
        score = verdict.score + _FOR_A_REJECTION * (moment.how == "rejection")
        text = with_their_sense(typed, verdict.sentences) if score > _LEAST_SCORE else None
    return Lesson(moment=moment, text=text, kind=kind_of(text), channel="user", score=score) if text else None


def _trap(fix: Fix) -> Lesson | None:
    lines = [" ".join(line.split()) for line in redacted(fix.output).splitlines()]
    if not (error := next(filter(_ERROR.search, lines), None)):
        return None
    steps = " and ".join(f"`{step}`" for step in fix.steps)
    if fix.worked == fix.failed:
        remedy = f"It worked after {steps}."
    else:
        remedy = f"`{fix.worked}` worked{f', after {steps}' if steps else ' instead'}."
    text = f'`{fix.failed}` failed with "{error[:_ERROR_CHARS]}". {remedy}'
    return Lesson(moment=fix, text=text, kind="reference", channel="tool", score=_FOR_A_FIX)
