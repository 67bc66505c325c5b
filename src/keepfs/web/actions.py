"""All that the page can change. Each ends in a redirect, so reloading never repeats it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from keepfs import Entry, KeepfsError, Saved
from keepfs.model import limits
from keepfs.model.record import KINDS
from keepfs.web.page import Page, as_refusal
from keepfs.web.site import Refusal


def _verify_without_what_is_gone(page: Page, id: str) -> Entry:
    entry = page.memory.show(id)
    gone = {change.place for change in page.memory.code_changes(entry.path)[entry.id] if change.is_gone}
    return page.memory.verify(
        id, anchors=[f"{page.visitor.code_root}/{anchor}" for anchor in entry.anchors if str(anchor) not in gone]
    )[0]


def _approve(page: Page, id: str) -> Entry:
    if not page.visitor.may_approve:
        raise Refusal(403, "Only a member may approve", "Sign in with your own key, which an invitation gives you.")
    return page.memory.review.approve_in_person(id, by=page.visitor.name)[0]


def _ask_first(page: Page, id: str, *, on: bool) -> Entry:
    if not page.visitor.may_approve:
        raise Refusal(403, "Only a person may choose this", "Sign in with your own key, or start `keepfs ui` yourself.")
    return page.memory.ask_first(id, on=on)[0]


def _resolve(page: Page, id: str) -> Entry:
    """Every other side that was shown loses, even one that contradicts only another loser."""
    kept = page.form.get("file") or id
    return page.memory.review.resolve(kept, over=[path for path in _sides(page) if path != kept])


def _keep_all(page: Page, id: str) -> Entry:
    memory = page.memory
    with memory.exclusively():
        sides = [memory.show(path).id for path in _sides(page)]
        kept = memory.review.keep_both(id)[0]
        for side in sides:
            if not set(sides).isdisjoint(memory.show(side).conflicts_with):
                memory.review.keep_both(side)
    return kept


def _sides(page: Page) -> list[str]:
    return page.form.get("sides", "").splitlines()[: limits.LIST_ITEMS]


def _has_other_code_than_shown(page: Page, id: str) -> bool:
    shown = page.form.get("code")
    return bool(shown and page.visitor.code_root and shown != page.memory.hooks.code_state(page.memory.show(id)))


# Each returns the memory to show afterwards.
_DECISIONS: dict[str, Callable[[Page, str], Entry]] = {
    "approve": _approve,
    "ask-first": lambda page, id: _ask_first(page, id, on=True),
    "ask-no-more": lambda page, id: _ask_first(page, id, on=False),
    "reject": lambda page, id: page.memory.review.reject(id)[0],
    "resolve": _resolve,
    "keep-both": _keep_all,
    "verify": lambda page, id: page.memory.verify(id)[0],
    "unanchor": _verify_without_what_is_gone,
    "forget": lambda page, id: page.memory.forget(id)[0],
    "undo": lambda page, id: page.memory.undo(id)[0],
    "unshare": lambda page, id: page.memory.unshare(id),
    "restore": lambda page, id: page.memory.restore(id)[0],
}


def decide(page: Page) -> Response:
    if (action := page.request.path_params["action"]) == "share":
        saved = page.memory.share(page.request.path_params["id"])
        return _onward(page, action if saved.outcome == "stored" else saved.outcome, saved.id or "")
    if action not in _DECISIONS:
        raise Refusal(404, "There is no such action", f"There are {', '.join(_DECISIONS)} and share.")
    id = page.request.path_params["id"]
    if action in ("verify", "unanchor") and _has_other_code_than_shown(page, id):
        return _onward(page, "unseen", id)
    return _onward(page, action, _DECISIONS[action](page, id).id)


def settle_file(page: Page) -> Response:
    both = page.form.get("both")
    page.memory.review.settle_file(both or page.form.get("file", ""), keep_both=bool(both))
    return page.redirect(page.url("/inbox", done="settle"))


def consolidate(page: Page) -> Response:
    found = page.memory.consolidate().conflicts
    return page.redirect(page.url("/inbox", done="consolidate" if found else "consolidate-clean"))


def remove_handover(page: Page) -> Response:
    page.memory.hooks.handovers.remove()
    return page.redirect(page.url("/briefing", done="handover"))


def editor(page: Page) -> Response:
    if not page.visitor.may_write:
        raise Refusal(403, "You may only read", "Nothing can be written from here.")
    old = page.memory.show(page.text("supersedes")) if page.text("supersedes") else None
    form = _form_of(old) if old else {}
    return page.render("write.html", old=old, form=form | {"from": page.text("from")}, kinds=KINDS, error=None)


def write(page: Page) -> Response:
    form = page.form
    old = page.memory.show(form["supersedes"]) if form.get("supersedes") else None
    try:
        saved = _update(page, old) if old else _remember(page)
    except KeepfsError as error:  # the form comes back as it was typed
        return page.render("write.html", as_refusal(error).status, old=old, form=form, kinds=KINDS, error=str(error))
    if not saved.id:
        return page.render("write.html", 400, old=old, form=form, kinds=KINDS, error=f"Not stored: {saved.reason}.")
    return _onward(page, "correct" if old and saved.outcome == "stored" else saved.outcome, saved.id)


def _remember(page: Page) -> Saved:
    form = page.form
    # A person who fills in a form is not chatting, so the text is never transient.
    return page.memory.remember(
        form.get("text", ""),
        kind=form.get("kind") or None,
        tags=form.get("tags", ""),
        applies_to=form.get("applies_to", "").strip() or (),
        durable=True,
    )


def _update(page: Page, old: Entry) -> Saved:
    """Only what was changed in the form is passed on, so that a tag with a comma in it is not split by another edit."""
    form, before = page.form, _form_of(old)
    changes: dict[str, Any] = {
        name: form[name].strip() or None
        for name in ("kind", "tags", "applies_to")
        if form.get(name, before[name]) != before[name]
    }
    return page.memory.update(old.id, form.get("text", ""), **changes)


def _form_of(entry: Entry) -> dict[str, str]:
    lists = {"tags": ", ".join(entry.tags), "applies_to": ", ".join(entry.applies_to)}
    return {"text": entry.text, "kind": entry.kind, **lists}


def _onward(page: Page, done: str, id: str) -> Response:
    """A form says which page it was on, but never gives an address to go to."""
    if page.form.get("from") == "inbox":
        return page.redirect(
            page.url("/inbox", only=page.form.get("only"), page=page.form.get("page"), done=done, id=id)
        )
    return page.redirect(page.url("/memory", id, done=done, id=id))
