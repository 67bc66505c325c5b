// Conveniences only: every page and every action works without this file.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);

// A browser may forbid storage, and then a choice lasts for one page.
function setting(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`keepfs-${name}`, value);
    return localStorage.getItem(`keepfs-${name}`);
  } catch {
    return value;
  }
}

// Before the first paint, so that the page never flashes in the wrong colours.
root.classList.add("has-script");
root.dataset.theme = setting("theme") ?? "";

// A token must not stay in the address bar, and a reload must neither repeat a notice nor send a form again.
const address = new URL(location.href);
for (const name of ["token", "done", "id"]) address.searchParams.delete(name);
history.replaceState(null, "", address);

const buttons = {
  back: () => history.back(),
  help: () => one("#help").showModal(),
  dismiss: (button) => button.parentElement.remove(),
  themeSwitch() {
    const systems = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme || systems) === "dark" ? "light" : "dark";
    root.dataset.theme = setting("theme", next === systems ? "" : next);
  },
  async copy(button) {
    const label = (button.dataset.label ??= button.textContent);
    try {
      await navigator.clipboard.writeText(button.dataset.copy);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Select it to copy";
    }
    setTimeout(() => (button.textContent = label), 1500);
  },
};

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  for (const name in button?.dataset) buttons[name]?.(button);
});

function step(by) {
  const items = all("[data-item]").filter((item) => item.checkVisibility());
  const side = by > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = items.filter((item) => document.activeElement.compareDocumentPosition(item) & side);
  const next = beyond.at(by > 0 ? 0 : -1);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "center" });
}

const keys = {
  "/"() {
    if (one("[data-search]")) one("[data-search]").select();
    else if (one("[data-go=m]")) location.href = `${one("[data-go=m]").href}#search`;
  },
  u: () => one(".toast .undo")?.click(),
  "?": () => one("#help")?.showModal(),
  j: () => step(1),
  k: () => step(-1),
};
let isGoing = false;

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) target.form.requestSubmit();
  if (key === "Escape" && target.matches("[data-search]")) target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || setting("shortcuts") === "off") return;
  if (target.closest("input:not([type=checkbox]), textarea, select, dialog")) return;
  const tab = isGoing && all("[data-go]").find((link) => link.dataset.go === key);
  isGoing = !tab && key === "g";
  if (tab) tab.click();
  else if (Object.hasOwn(keys, key)) {
    event.preventDefault();
    keys[key]();
  }
});

let sentAt = -Infinity;

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (event.timeStamp - sentAt < 1000) return event.preventDefault(); // a double click
  const question = event.submitter?.dataset.confirm || form.dataset.confirm;
  if (question && !confirm(question)) return event.preventDefault();
  sentAt = event.timeStamp;
  const row = form.closest(".queue li");
  if (row) setting("row", `${all(".queue li").indexOf(row)} ${Boolean(event.submitter?.matches(":focus-visible"))}`);
});

// Working through the inbox must not throw a person back to its top after each decision.
function resumeInbox() {
  const [row, byKeyboard] = (setting("row") ?? "").split(" ");
  const rows = all(".queue li");
  if (!row) return;
  setting("row", "");
  const next = one(".toast") ? rows[Math.min(row, rows.length - 1)] : null;
  if (byKeyboard === "true") next?.querySelector("[data-item]").focus({ preventScroll: true });
  if (next && row > 0) next.scrollIntoView({ block: "center" });
}

// What was chosen in a form stays chosen in this tab, through reloads and other actions.
function rememberChoice(select) {
  const name = `keepfs-${select.form.getAttribute("action")}-${select.name}`;
  try {
    const before = sessionStorage.getItem(name);
    if ("chosen" in select.dataset) sessionStorage.setItem(name, select.value);
    else if ([...select.options].some((option) => option.value === before)) select.value = before;
    select.addEventListener("change", () => sessionStorage.setItem(name, select.value));
  } catch {
    // The browser forbids storage.
  }
}

function lightUp(graph, node) {
  const near = new Set([node]);
  for (const edge of all("[data-ends]", graph)) {
    const ends = edge.dataset.ends.split(" ");
    if (edge.classList.toggle("lit", ends.includes(node))) ends.forEach((end) => near.add(end));
  }
  for (const each of all("[data-node]", graph)) each.classList.toggle("lit", near.has(each.dataset.node));
  graph.classList.toggle("has-lit", node !== undefined);
}

addEventListener("DOMContentLoaded", () => {
  resumeInbox();
  if (location.hash === "#search") one("[data-search]")?.focus();
  all("[data-remember]").forEach(rememberChoice);
  const shortcuts = one("[data-shortcuts]");
  if (shortcuts) {
    shortcuts.checked = setting("shortcuts") !== "off";
    shortcuts.addEventListener("change", () => setting("shortcuts", shortcuts.checked ? "on" : "off"));
  }
  for (const graph of all(".graph")) {
    for (const type of ["pointerover", "focusin"]) {
      graph.addEventListener(type, ({ target }) => lightUp(graph, target.closest("[data-node]")?.dataset.node));
    }
    for (const type of ["pointerleave", "focusout"]) graph.addEventListener(type, () => lightUp(graph));
  }
});
