"""Ask the agent to save a lesson, keep what the person asked for if it does not, and say what was learned."""

from __future__ import annotations

from keepfs import Entry, KeepfsError
from keepfs.agents.hooks.answer import fits, tokens
from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.history import ASKED, REPORTED, History
from keepfs.memory.receipts import LEARNED, Told, Trap
from keepfs.model.results import is_in_view
from keepfs.text.quotes import printable

HOW_TO_SAVE = "`keepfs_remember`, giving no place (without that tool: `keepfs remember --local TEXT`)"
_IF_LASTING = (
    "keepfs: if this prompt has a rule, preference or project fact that will matter in later tasks, save that as one "
    f"sentence with {HOW_TO_SAVE}. If not, ignore this."
)
_AS_ASKED = f"keepfs: the user wants this remembered. Save it as one sentence that stands alone, with {HOW_TO_SAVE}."
_SHOWN_CHARS = 120
_COMPARED = 3


def learn(call: Call) -> None:
    """This comes last in every hook: a request stands after the memories, and never among them."""
    payload = call.payload
    if not payload.session:
        return
    if payload.moment in ("stop", "end") and not payload.subagent:
        _end_turn(call)
    elif payload.moment == "prompt" and not payload.subagent:
        _report(call)  # of a turn that was interrupted, and so had no end
        if call.learns:
            judge_prompt(call, has_time=True)
    elif (
        payload.moment in ("tool", "failure")
        and not payload.subagent
        and payload.host.event_at(payload.moment).takes_context
    ):
        _send_unsent(call)


def ask(call: Call, line: str, about: str, *, sentence: str | None = None, trap: Trap | None = None) -> None:
    """End the answer with a request to save. Until the turn ends, what an agent saves with no place is then local.

    `about` is for receipts, and completes "the agent was asked about". `sentence` is kept if the agent saves nothing.
    """
    if not call.learns or not call.payload.session or call.is_abandoned:
        return
    payload, answer = call.payload, call.answer
    line = answer.signed(line)
    longer = f"{answer.context}\n\n{line}".lstrip()
    can_send = payload.moment != "prompt" or payload.host.takes_context_on_prompt
    can_send = can_send and fits(longer, tokens(longer))
    if not call.probe and not call.asking.open(about, unsent="" if can_send else line, sentence=sentence, trap=trap):
        return
    if can_send:
        answer.context = longer
    call.record(ASKED, tokens=tokens(line) if can_send else 0)


def judge_prompt(call: Call, *, has_time: bool) -> None:
    """Ask about the prompt if it seems to last. Without time, this uses neither the model nor the index."""
    from keepfs.learning.judge import judge

    prompt = call.payload.prompt
    if call.history.just_asked(call.payload.key):
        return
    verdict = judge(prompt, call.hooks.vector_at_hand if has_time else None)
    if verdict.may_ask_to_keep:
        from keepfs.learning.plain import asked_to_keep

        if sentence := asked_to_keep(prompt):
            if not (has_time and _is_known(call, sentence)):
                ask(call, _AS_ASKED, "what the user wanted remembered", sentence=sentence)
            return
    is_known = has_time and 0 < len(verdict.sentences) <= _COMPARED
    if verdict.is_lasting and not (is_known and all(_is_known(call, each) for each in verdict.sentences)):
        ask(call, _IF_LASTING, "a prompt that seemed to hold a lesson")


def _is_known(call: Call, sentence: str) -> bool:
    from keepfs.learning.known import says

    if call.hooks.has_nothing_to_tell():
        return False
    hits = call.memory.recall(sentence, k=_COMPARED, mode="lexical", folder=call.folder)
    return any(hit.kind != "episode" and says(hit.text, sentence) for hit in hits)


def _send_unsent(call: Call) -> None:
    if (request := call.asking.current()) and request.unsent:
        ask(call, request.unsent, request.reason)


def _end_turn(call: Call) -> None:
    if not call.probe and (request := call.asking.current()):
        answered = call.history.last_learned
        waiting = [each for each in request.sentences if call.learns and not (answered and answered >= each.at)]
        if waiting and call.payload.moment == "stop" and call.asking.would_wait():
            return  # an answer never waits for the store's lock, so this is left to the next end of a turn
        for sentence in waiting:
            from keepfs.learning.plain import kind_of

            try:
                saved = call.asking.keep(sentence, kind_of(sentence.text))
            except KeepfsError as error:
                _tell(call, f"keepfs could not keep what you asked it to remember. {error}")
                continue
            if saved.id and saved.outcome != "duplicate":
                told = Told(id=saved.id, reason="the user asked for it to be remembered, and the agent saved nothing")
                call.receipts.add(LEARNED, memories=(told,), key=saved.outcome)
                call.history = History(call.receipts.read(), "")
        call.asking.close()
    if call.payload.moment == "stop":
        _report(call)


def _report(call: Call) -> None:
    """One line for each memory that was learned since the last report."""
    if ids := call.history.unreported:
        entries = call.memory.receipts.entries(ids)
        for entry in (entries[id] for id in ids if id in entries):
            if line := _line_for(entry):
                _tell(call, line)
        call.record(REPORTED)


def _line_for(entry: Entry) -> str | None:
    """None if the memory has been forgotten or corrected since."""
    text = " ".join(entry.text.split())
    text = text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}…"
    if is_in_view(entry.status, "live"):
        return f'keepfs learned ({entry.place}): "{text}" Wrong? keepfs undo {entry.id}'
    return f'keepfs holds this until you approve it with keepfs review: "{text}"' if entry.held else None


def _tell(call: Call, line: str) -> None:
    call.answer.notice = f"{call.answer.notice}\n{printable(line)}".lstrip()
