// Keeps a page current. The server renders everything; this only swaps in the parts that differ.
const REFRESH_MS = 1500;
// The version of a page does not cover what is costly to find out, such as edits in a workspace.
const THOROUGH_MS = 60_000;
const KEPT = "What you have typed is kept.";
const STOPPED = `“loopd ui” does not answer. Start it again, and open the link that it prints. ${KEPT}`;
const RESTARTED = `“loopd ui” has restarted. Open the new link that it has printed, and this page goes on. ${KEPT}`;
const root = document.documentElement;
const lastServedHtml = new Map();
let isUnreachable = false;
let composing = null; // the field in which an input method is at work

root.dataset.scripted = "";
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function setUpThemeButton() {
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const other = () => ((root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  const label = () => (button.textContent = other() === "dark" ? "Dark" : "Light");
  button.onclick = () => {
    root.dataset.theme = localStorage.theme = other();
    label();
  };
  system.onchange = label;
  button.hidden = false;
  label();
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 24;
const defaultIndex = (select) => select.querySelector("option[selected]")?.index ?? 0;

// Replace a part of the page, and keep what the user has typed, opened, scrolled to or focused.
function swap(old, fresh) {
  const restore = [];
  for (const before of old.querySelectorAll("[id]")) {
    const after = fresh.querySelector(`#${CSS.escape(before.id)}`);
    if (!after) continue;
    const { scrollTop, scrollLeft, selectionStart, selectionEnd } = before;
    const follows = "follow" in before.dataset && isAtEnd(before);
    const focused = before === document.activeElement;
    if (before.matches("details")) after.open = before.open;
    if (before === document.activeElement.closest("summary")?.parentNode)
      restore.push(() => after.querySelector("summary").focus({ preventScroll: true }));
    if (before.matches("input, textarea") && before.value !== before.defaultValue) after.value = before.value;
    if (before.matches("select") && before.selectedIndex !== defaultIndex(before)) after.value = before.value;
    if (before.matches("input")) after.checked = before.checked;
    restore.push(() => {
      after.scrollTo(scrollLeft, follows ? after.scrollHeight : scrollTop);
      if (focused) after.focus({ preventScroll: true });
      if (focused && selectionStart != null) after.setSelectionRange(selectionStart, selectionEnd);
    });
  }
  old.replaceWith(fresh);
  restore.forEach((step) => step());
}

function say(text) {
  const notice = document.getElementById("offline");
  if (notice.textContent !== text) notice.textContent = text; // a screen reader repeats each change
  notice.hidden = !text;
}

// Swap in the parts that have changed, and return whether selected text has held one back.
async function refresh(main, isThorough) {
  const known = main.dataset.known ?? "";
  const headers = { "X-Known": known && isThorough ? "outdated" : known };
  const response = await fetch(main.dataset.refresh || location.href, { headers });
  if (response.status === 401) throw new Error(RESTARTED);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error((page.getElementById("problem") ?? page.body).textContent);
  if (document.getElementById("problem")) return location.reload();
  let isPressed = false;
  let isSelected = false;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (!old || lastServedHtml.get(fresh.id) === fresh.innerHTML) continue;
    // A swap would end a selection, or lose a click or a character that is in progress.
    const selection = getSelection();
    if (!selection.isCollapsed && selection.containsNode(old, true)) isSelected = true;
    else if (old.matches(":active") || old.contains(composing)) isPressed = true;
    else {
      lastServedHtml.set(fresh.id, fresh.innerHTML);
      // A part that updates itself cancels this. One inside another has come with that.
      const event = new CustomEvent("live:swap", { detail: fresh, bubbles: true, cancelable: true });
      if (old !== fresh && old.dispatchEvent(event)) swap(old, fresh);
    }
  }
  document.title = page.title;
  const served = page.querySelector("main").dataset.known ?? "";
  if (served !== known) document.getElementById("refusal")?.remove();
  if (!isSelected && !isPressed) main.dataset.known = served;
  return isSelected;
}

async function keepCurrent(main) {
  let lastThorough = performance.now();
  for (let delay = REFRESH_MS; ; ) {
    await new Promise((done) => setTimeout(done, delay));
    if (document.hidden) continue;
    const started = performance.now();
    const isThorough = started - lastThorough > THOROUGH_MS;
    try {
      const isPaused = await refresh(main, isThorough);
      if (isThorough && !isPaused) lastThorough = started;
      isUnreachable = false;
      say(isPaused ? "Updates are paused while text is selected." : "");
    } catch (error) {
      const cause = error instanceof TypeError ? STOPPED : error.message;
      isUnreachable = cause === STOPPED || cause === RESTARTED;
      say(`This page is out of date. ${cause}`);
    }
    delay = Math.max(REFRESH_MS, 4 * (performance.now() - started));
  }
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  } catch {
    getSelection().selectAllChildren(source); // the user's own keys can still copy it
  }
}

addEventListener("DOMContentLoaded", () => {
  setUpThemeButton();
  for (const part of document.querySelectorAll("[data-live]")) lastServedHtml.set(part.id, part.innerHTML);
  for (const box of document.querySelectorAll("[data-follow]")) box.scrollTop = box.scrollHeight;
  const main = document.querySelector("main[data-refresh]");
  // After a refused form the URL is the form's action, and a reload would submit it again.
  if (document.getElementById("refusal")) history.replaceState(null, "", main.dataset.refresh);
  if (document.getElementById("outcome")) history.replaceState(null, "", location.pathname);
  if (main) keepCurrent(main);
});

// The answer would be an error page in place of the form.
addEventListener("submit", (event) => isUnreachable && event.preventDefault(), { capture: true });

addEventListener("compositionstart", ({ target }) => (composing = target));
addEventListener("compositionend", () => (composing = null));

addEventListener("click", ({ target }) => {
  if (target.dataset?.copy) copy(target);
  if (target.dataset?.dismiss) document.getElementById(target.dataset.dismiss).remove();
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
