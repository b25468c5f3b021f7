// Shows the user's drafts at their lines and in a list, and sends them as one request for changes.
import { Drafts } from "./comment_drafts.js";
import { addTabStop, chooseLines, codeOf, numberOn } from "./comment_lines.js";

const WHOLE = "whole"; // the key of the comment on the whole change
const byId = (id) => document.getElementById(id);
const [section, request, whole] = ["diff", "request", "whole-comment"].map(byId);
const drafts = new Drafts(request.dataset.draftsOf, render);
const views = new Map(); // each draft's card and its item in the list, by its key
let newest = null; // the key of the draft that Shift extends
let deleted = null;
let typingIn = null;
let isFormInView = false;

const allFiles = () => [...section.querySelectorAll(".file")];
const fileOf = (draft) => allFiles().find((file) => file.dataset.path === draft.path);
const isCurrent = (draft) => (draft.side === "old" ? draft.base === section.dataset.old : draft.commit === section.dataset.new);
const numbers = ({ start_line, line }) => (start_line < line ? `${start_line}–${line}` : `${line}`);

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// A draft on another commit is shown at a line only if that has the code which the user saw.
function lineOf(draft, file) {
  if (!draft.line) return null;
  const lines = [...file.querySelectorAll(".line")].filter((line) => numberOn(draft.side, line));
  const same = lines.find((line) => numberOn(draft.side, line) === draft.line);
  if (isCurrent(draft) || (same && codeOf(same) === draft.code)) return same;
  const alike = lines.filter((line) => codeOf(line) === draft.code);
  return alike.length === 1 && /\w/.test(draft.code) ? alike[0] : null;
}

function describe(draft, file) {
  if (!draft.line) return file ? "On this file" : `On ${draft.name}`;
  const place = `On ${draft.side === "old" ? "old " : ""}line${draft.start_line < draft.line ? "s" : ""} ${numbers(draft)}`;
  const commit = (draft.side === "old" ? draft.base : draft.commit).slice(0, 7);
  return place + (file ? "" : ` of ${draft.name}`) + (isCurrent(draft) ? "" : `, as of commit ${commit}`);
}

function createView(key) {
  const card = byId("draft-template").content.firstElementChild.cloneNode(true);
  const [text, from] = ["textarea", "input"].map((name) => card.querySelector(name));
  const actions = { edit: () => open(key), close: () => close(key), delete: () => discard(key) };
  card.onclick = ({ target }) => actions[target.dataset.do]?.();
  card.onkeydown = (event) => {
    const isDone = event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey));
    if (isDone && !event.isComposing) close(key);
  };
  text.oninput = () => drafts.edit(key, { body: text.value });
  from.oninput = () => from.value && from.validity.valid && drafts.edit(key, { start_line: from.valueAsNumber });
  from.onblur = () => (from.value = drafts.get(key)?.start_line ?? "");
  const [item, link, summary] = ["li", "a", "span"].map((name) => document.createElement(name));
  link.href = "#diff";
  link.onclick = async (event) => {
    event.preventDefault();
    await reveal(drafts.get(key));
    card.scrollIntoView({ block: "center" });
    card.querySelector(card.matches(".editing") ? "textarea" : "[data-do=edit]").focus();
  };
  item.append(link, summary);
  return { card, text, from, item, link, summary };
}

function show(draft, { card, text, from, item, link, summary }) {
  const file = fileOf(draft);
  const line = file && lineOf(draft, file);
  const parent = line ?? file?.querySelector(".body") ?? item;
  if (card.parentNode !== parent) parent[line ? "append" : "prepend"](card);
  card.classList.toggle("editing", draft.isOpen);
  const place = describe(draft, file);
  card.ariaLabel = `Draft. ${place}`;
  text.ariaLabel = `Your comment. ${place}`;
  setText(card.querySelector(".draft-place"), place);
  setText(card.querySelector(".draft-body"), draft.body);
  setText(card.querySelector(".draft-code"), draft.code ?? "");
  card.querySelector(".draft-code").hidden = Boolean(line) || !draft.code;
  if (text.value !== draft.body) text.value = draft.body;
  from.parentNode.hidden = !(draft.line > 1);
  if (from !== document.activeElement) Object.assign(from, { max: draft.line ?? 1, value: draft.start_line ?? "" });
  setText(link, draft.line ? `${draft.name}:${numbers(draft)}` : draft.name);
  setText(summary, draft.body);
  item.hidden = Boolean(file) && !draft.body.trim();
  if (line) mark(draft, line);
}

function mark(draft, last) {
  const end = numberOn(draft.side, last);
  for (const line of last.closest(".file").querySelectorAll(".line")) {
    const number = numberOn(draft.side, line);
    if (end - (draft.line - draft.start_line) <= number && number <= end) line.classList.add("drafted");
  }
}

function render() {
  for (const line of section.querySelectorAll(".drafted")) line.classList.remove("drafted");
  for (const [key, { card, item }] of views) {
    if (drafts.get(key)) continue;
    views.delete(key);
    card.remove();
    item.remove();
  }
  const list = byId("draft-list");
  const placed = drafts.all().filter((draft) => draft.path);
  for (const [index, draft] of placed.entries()) {
    if (!views.has(draft.key)) views.set(draft.key, createView(draft.key));
    const view = views.get(draft.key);
    if (list.children[index] !== view.item) list.insertBefore(view.item, list.children[index] ?? null);
    show(draft, view);
  }
  const body = drafts.get(WHOLE)?.body ?? "";
  if (whole.value !== body) whole.value = body;
  // A card loses the focus when a refresh replaces its file.
  if (typingIn?.isConnected && document.activeElement === document.body) typingIn.focus({ preventScroll: true });
  renderCount();
}

function renderCount() {
  const { length } = drafts.written();
  const count = length ? `${length} draft${length === 1 ? "" : "s"}` : "";
  request.classList.toggle("has-drafts", length > 0);
  setText(byId("draft-count"), count);
  setText(byId("to-request"), `${count}: review and send`);
  byId("to-request").hidden = !length || isFormInView;
  byId("undo-delete").hidden = !deleted;
  byId("drafts-unsaved").hidden = !drafts.hasUnsaved;
}

function open(key) {
  drafts.save({ ...drafts.get(key), isOpen: true });
  views.get(key).text.focus();
}

// The focus goes back to where the card was opened from.
function leave(key) {
  const { card } = views.get(key);
  const next = card.closest(".line")?.querySelector(".number") ?? card.closest(".file")?.querySelector("summary") ?? request;
  next.focus({ preventScroll: true });
}

function close(key) {
  const draft = drafts.get(key);
  leave(key);
  if (draft.body.trim()) drafts.save({ ...draft, isOpen: false });
  else drafts.remove(key);
}

function discard(key) {
  leave(key);
  if (drafts.get(key).body.trim()) deleted = drafts.get(key);
  drafts.remove(key);
}

function begin(file, place, key = crypto.randomUUID()) {
  const { path } = file.dataset;
  const { old: base, new: commit, range } = section.dataset;
  const name = file.querySelector(".path").lastChild.textContent.trim();
  deleted = null;
  newest = key;
  drafts.remove(...drafts.all().filter((draft) => !draft.body.trim()).map((draft) => draft.key));
  drafts.edit(key, { path, name, base, commit, range, ...place });
  open(key);
}

function beginOnLines({ side, lines }, isExtension) {
  const [first, last] = [lines[0], lines.at(-1)];
  const place = { side, start_line: numberOn(side, first), line: numberOn(side, last), code: codeOf(last) };
  const extended = isExtension && drafts.get(newest);
  begin(last.closest(".file"), place, extended?.isOpen && extended.line ? newest : undefined);
}

// Open the draft's file, and load its line, which may be among the unchanged ones.
async function reveal(draft) {
  await loopdDiff.reveal(draft.path, draft.side ?? "new", isCurrent(draft) ? draft.line : 0);
  render();
}

function followDiff() {
  for (const file of allFiles().filter((file) => !file.querySelector(".comment-on-file"))) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "quiet comment-on-file", ariaLabel: "Comment on this file" });
    button.onclick = () => {
      file.open = true;
      begin(file, { side: "new" });
    };
    file.querySelector("summary").append(button);
  }
  render();
}

// Only the server's word that the run has a comment clears its draft.
function followRun() {
  const { ids, closed } = byId("sent-comments").dataset;
  const sent = new Set(ids.split(" "));
  section.classList.toggle("takes-comments", closed === undefined);
  drafts.remove(...drafts.all().filter((draft) => sent.has(draft.id)).map((draft) => draft.key));
}

chooseLines(section, beginOnLines);
section.addEventListener("diff:changed", followDiff);
section.addEventListener("diff:loaded", ({ target }) => {
  addTabStop(target);
  if (drafts.all().some((draft) => draft.path === target.dataset.path)) render();
});
addEventListener("live:swap", ({ target }) => target.id === "request-state" && queueMicrotask(followRun));
addEventListener("focusin", ({ target }) => (typingIn = target.matches(".draft textarea") ? target : null));
addEventListener("pointerdown", ({ target }) => target !== typingIn && (typingIn = null));

whole.addEventListener("input", () => (whole.value ? drafts.edit(WHOLE, { body: whole.value }) : drafts.remove(WHOLE)));
byId("undo-delete").addEventListener("click", () => {
  const draft = deleted;
  deleted = null;
  drafts.save(draft);
  leave(draft.key);
});
byId("request-form").addEventListener("formdata", ({ formData }) => {
  const posted = drafts.written().map(({ id, body, path, side, start_line, line, base, commit, range }) => (
    { id, body: body.toWellFormed(), path, side, start_line, line, base, commit, range }
  ));
  formData.set("drafts", JSON.stringify(posted));
  formData.delete("whole");
});
new IntersectionObserver((entries) => {
  isFormInView = entries.at(-1).isIntersecting;
  renderCount();
}).observe(whole);

if (whole.value && !drafts.get(WHOLE)) drafts.edit(WHOLE, { body: whole.value }); // typed before this script ran
followRun();
followDiff();
for (const draft of drafts.all().filter((draft) => draft.path)) reveal(draft);
