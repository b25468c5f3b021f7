// Keeps what is typed into a form in this browser, until the server has accepted that form.
(() => {
  const PREFIX = "typed:";
  const KEPT_MS = 7 * 24 * 3600 * 1000;
  const FIELDS = "textarea[id], select[id], input[id]:not([type])";

  const isKept = (field) =>
    field.matches(FIELDS) && field.closest("form")?.method === "post" && !field.closest("[data-no-draft]");
  const fieldsIn = (part) => [...part.querySelectorAll(FIELDS)].filter(isKept);

  // A run has several addresses, and a refused form has yet another.
  function keyOf(field) {
    const page = new URL(document.querySelector("main").dataset.refresh || location.href, location.href);
    return `${PREFIX}${page.pathname}#${field.id}`;
  }

  function read(key) {
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  }

  const servedValue = (field) => field.defaultValue ?? field.querySelector("[selected]")?.value ?? "";

  function save(field) {
    const draft = { value: field.value, served: servedValue(field), at: Date.now() };
    try {
      localStorage.setItem(keyOf(field), JSON.stringify(draft));
    } catch {
      // The storage is full. The field itself still has the text.
    }
  }

  function restore(part) {
    for (const field of fieldsIn(part)) {
      const draft = read(keyOf(field));
      if (!draft) continue;
      // A new suggestion, such as a higher limit, wins over what was typed in place of the last.
      if (!field.matches("textarea") && draft.served !== servedValue(field)) continue;
      if (field.options && ![...field.options].some((option) => option.value === draft.value)) continue;
      field.value = draft.value;
      if (!draft.value) continue;
      for (let fold = field; (fold = fold.parentElement?.closest("details")); ) fold.open = true;
    }
  }

  function forgetAcceptedAndOld() {
    const sent = JSON.parse(sessionStorage.sentDrafts ?? "[]");
    delete sessionStorage.sentDrafts;
    const accepted = document.getElementById("outcome") ? sent : [];
    for (const key of Object.keys(localStorage).filter((key) => key.startsWith(PREFIX))) {
      if (accepted.includes(key) || !(Date.now() - read(key)?.at < KEPT_MS)) localStorage.removeItem(key);
    }
  }

  addEventListener("input", ({ target }) => isKept(target) && save(target));
  addEventListener("submit", ({ target }) => {
    sessionStorage.sentDrafts = JSON.stringify(fieldsIn(target).map(keyOf));
  });
  addEventListener("live:swap", ({ detail }) => restore(detail));
  addEventListener("DOMContentLoaded", () => {
    forgetAcceptedAndOld();
    restore(document);
  });
})();
