// Keeps a run's drafts in this browser. Each has a key of its own, so two tabs never undo each other's.
export class Drafts {
  #prefix;
  #onChange;
  #byKey = new Map();
  #unsaved = new Set();

  constructor(run, onChange) {
    this.#prefix = `comment:${run}:`;
    this.#onChange = onChange;
    this.#read();
    // A page that the Back button restores has missed the events.
    for (const name of ["storage", "pageshow"]) {
      addEventListener(name, () => {
        this.#read();
        onChange();
      });
    }
  }

  get hasUnsaved() {
    return this.#unsaved.size > 0;
  }

  get(key) {
    return this.#byKey.get(key);
  }

  // In the order of the diff, after the comment on the whole.
  all() {
    const byPlace = (one, other) =>
      (one.path ?? "").localeCompare(other.path ?? "") || (one.line ?? 0) - (other.line ?? 0) || one.at - other.at;
    return [...this.#byKey.values()].sort(byPlace);
  }

  written() {
    return this.all().filter((draft) => draft.body.trim());
  }

  // The server takes each id once. What is edited gets a new one, since the old may have been sent.
  edit(key, changes) {
    this.save({ key, body: "", at: Date.now(), ...this.get(key), ...changes, id: crypto.randomUUID() });
  }

  save(draft) {
    this.#byKey.set(draft.key, draft);
    try {
      localStorage.setItem(this.#prefix + draft.key, JSON.stringify(draft));
      this.#unsaved.delete(draft.key);
    } catch {
      this.#unsaved.add(draft.key);
    }
    this.#onChange();
  }

  remove(...keys) {
    for (const key of keys) {
      this.#byKey.delete(key);
      this.#unsaved.delete(key);
      localStorage.removeItem(this.#prefix + key);
    }
    this.#onChange();
  }

  #read() {
    const names = Object.keys(localStorage).filter((name) => name.startsWith(this.#prefix));
    const stored = names.map((name) => parse(localStorage.getItem(name))).filter((draft) => typeof draft?.body === "string");
    const unsaved = [...this.#unsaved].map((key) => this.get(key));
    this.#byKey = new Map([...stored, ...unsaved].map((draft) => [draft.key, draft]));
  }
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
