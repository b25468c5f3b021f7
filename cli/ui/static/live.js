// Keeps a page current. The server renders everything; this only swaps in the parts that differ.
const REFRESH_MS = 1500;
const root = document.documentElement;
const lastServedHtml = new Map();
let draft = ""; // the message, kept even while the page has no form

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

// Replace a part of the page, and keep what the user has typed, opened, scrolled to or focused.
function swap(old, fresh) {
  const restore = [];
  draft = old.querySelector("#message")?.value ?? draft;
  const message = fresh.querySelector("#message");
  if (message) message.value = draft;
  for (const before of old.querySelectorAll("[id]")) {
    const after = fresh.querySelector(`#${CSS.escape(before.id)}`);
    if (!after) continue;
    const { scrollTop, scrollLeft, selectionStart, selectionEnd } = before;
    const follows = "follow" in before.dataset && isAtEnd(before);
    const focused = before === document.activeElement;
    if (before.matches("details")) after.open = before.open;
    if (before === document.activeElement.closest("summary")?.parentNode)
      restore.push(() => after.querySelector("summary").focus({ preventScroll: true }));
    if (before.matches("input") && before.value !== before.defaultValue) after.value = before.value;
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

async function refresh(main) {
  const headers = { "X-Known": main.dataset.known ?? "" };
  const response = await fetch(main.dataset.refresh || location.href, { headers });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error((page.getElementById("problem") ?? page.body).textContent);
  if (document.getElementById("problem")) return location.reload();
  let skipped = false;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (!old || lastServedHtml.get(fresh.id) === fresh.innerHTML) continue;
    // A swap would end a selection, or lose a click that is in progress.
    const selection = getSelection();
    if (old.matches(":active") || (!selection.isCollapsed && selection.containsNode(old, true))) {
      skipped = true;
      continue;
    }
    lastServedHtml.set(fresh.id, fresh.innerHTML);
    // A part that updates itself cancels this.
    const event = new CustomEvent("live:swap", { detail: fresh, bubbles: true, cancelable: true });
    if (old !== fresh && old.dispatchEvent(event)) swap(old, fresh);
  }
  document.title = page.title;
  const known = page.querySelector("main").dataset.known ?? "";
  if (known !== main.dataset.known) document.getElementById("refusal")?.remove();
  if (!skipped) main.dataset.known = known;
}

async function keepCurrent(main) {
  const notice = document.getElementById("offline");
  for (let delay = REFRESH_MS; ; ) {
    await new Promise((done) => setTimeout(done, delay));
    if (document.hidden) continue;
    const started = performance.now();
    try {
      await refresh(main);
      notice.hidden = true;
    } catch (error) {
      const cause = error instanceof TypeError ? "`loopd ui` does not answer." : error.message;
      notice.textContent = `This page is out of date. ${cause}`;
      notice.hidden = false;
    }
    delay = Math.max(REFRESH_MS, 4 * (performance.now() - started));
  }
}

addEventListener("DOMContentLoaded", () => {
  setUpThemeButton();
  for (const part of document.querySelectorAll("[data-live]")) lastServedHtml.set(part.id, part.innerHTML);
  for (const box of document.querySelectorAll("[data-follow]")) box.scrollTop = box.scrollHeight;
  const main = document.querySelector("main[data-refresh]");
  // After a refused form the URL is the form's action, and a reload would submit it again.
  if (document.getElementById("refusal")) history.replaceState(null, "", main.dataset.refresh);
  if (main) keepCurrent(main);
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
