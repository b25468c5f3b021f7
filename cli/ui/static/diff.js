// The diff viewer. The server renders every line; this loads them when needed, and keeps the reader's place.
const loopdDiff = (() => {
  const root = document.documentElement;
  const LINE_HEIGHT = 20;
  const MAX_LOADS = 3; // a browser has six connections, and the page must still refresh
  const loads = new WeakMap();
  const inView = new Set();
  let loading = 0;
  root.dataset.layout = localStorage.diffLayout === "split" ? "split" : "unified";

  const byId = (id) => document.getElementById(id);
  const allFiles = () => [...document.querySelectorAll("#files > .file")];
  const announce = (element, name) => element.dispatchEvent(new CustomEvent(name, { bubbles: true }));
  const contentOf = (file) => file.dataset.key.split("-")[0];

  // The first line or file on the screen, as a function that finds it again after a change.
  function landmark() {
    const file = allFiles().find((each) => each.getBoundingClientRect().bottom > 0);
    if (!file || byId("files").getBoundingClientRect().top > 0) return () => null;
    const lines = file.open ? [...file.querySelectorAll(".line")] : [];
    const line = lines.find((each) => each.getBoundingClientRect().top > 0);
    // A file that is still loading will change its height, so the one below it is the better mark.
    const { id } = file.open && file.querySelector(".load") && file.getBoundingClientRect().top < 0 ? file.nextElementSibling : file;
    if (!line) return () => byId(id);
    const { side, line: number } = line.dataset;
    const code = line.querySelector("code").textContent;
    const distance = (each) => Math.abs(each.dataset.line - number);
    return () => {
      if (line.isConnected) return line;
      const alike = [...(byId(id)?.querySelectorAll(`.line[data-side=${side}]`) ?? [])].filter((each) => each.querySelector("code").textContent === code);
      return alike.sort((one, other) => distance(one) - distance(other))[0] ?? lineIn(byId(id), side, number);
    };
  }

  function keepingPlace(change) {
    const find = landmark();
    const before = find()?.getBoundingClientRect().top;
    change();
    const after = find()?.getBoundingClientRect().top;
    if (before !== undefined && after !== undefined) scrollBy(0, after - before);
  }

  function lineIn(file, side, number) {
    const unchanged = side === "old" ? `, .line[data-old-line="${+number}"]` : "";
    return file?.querySelector(`.line[data-side="${side}"][data-line="${+number}"]${unchanged}`) ?? null;
  }

  function addTwins(file) {
    if (root.dataset.layout !== "split") return;
    for (const line of file.querySelectorAll(".line.same:not(.twin + .line)")) {
      const twin = Object.assign(document.createElement("div"), { className: "twin", ariaHidden: "true" });
      const number = Object.assign(document.createElement("span"), { className: "number" });
      number.append(...[...line.querySelectorAll(".number > span")].map((each) => each.cloneNode(true)));
      twin.append(number, line.querySelector("code").cloneNode(true));
      line.before(twin);
    }
  }

  // The browser remembers a viewed file for as long as its content is the same.
  const viewedKey = () => `viewed:${byId("diff").dataset.run}`;
  const viewedMarks = () => new Set(localStorage.getItem(viewedKey())?.split(" "));
  const markOf = (file) => `${file.id}:${contentOf(file)}`;

  function addViewedBox(file) {
    const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: viewedMarks().has(markOf(file)) });
    const label = Object.assign(document.createElement("label"), { className: "viewed" });
    label.append(box, "Viewed");
    file.querySelector("summary").append(label);
    if (box.checked && !file.querySelector(".annotations")) file.open = false;
    box.onchange = () => {
      const marks = viewedMarks();
      marks[box.checked ? "add" : "delete"](markOf(file));
      localStorage.setItem(viewedKey(), [...marks].join(" "));
      file.open = !box.checked;
      updateList();
    };
  }

  function prepare(file) {
    if (!file.querySelector(".viewed")) addViewedBox(file);
    const link = file.querySelector(".load");
    if (link) {
      // Reserve about the room that it will take, or all files would be in view at once.
      link.parentNode.style.minHeight = `${Math.min(file.dataset.lines, 500) * LINE_HEIGHT}px`;
      nearby.observe(file);
    }
    addTwins(file);
    if (!link) announce(file, "diff:loaded");
  }

  async function fetchBody(file, url) {
    const response = await fetch(url);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector(".file");
    if (!fresh) throw new Error((page.getElementById("problem") ?? page.body).textContent);
    if (contentOf(fresh) !== contentOf(file)) throw new Error("The file has changed since this page was shown.");
    return fresh.querySelector(".body");
  }

  // Replace a gap, or the link that stands for all of a file's lines, with what the URL gives.
  function load(part, url) {
    if (!loads.has(part)) loads.set(part, replace(part, url).finally(() => loads.delete(part)));
    return loads.get(part);
  }

  async function replace(part, url) {
    const file = part.closest(".file");
    const isGap = part.matches(".gap");
    const address = new URL(url, location.href);
    if (isGap) address.searchParams.set("rows", part.dataset.rows);
    part.ariaBusy = "true";
    part.querySelector("[role=alert]")?.remove();
    try {
      const body = await fetchBody(file, address);
      if (!part.isConnected) return;
      const fresh = [...(isGap ? body.querySelector(".lines") : body).children];
      const focused = part.contains(document.activeElement) && document.activeElement;
      keepingPlace(() => {
        if (isGap) part.replaceWith(...fresh);
        else part.parentNode.replaceChildren(...fresh);
        prepare(file);
      });
      if (focused) passFocus(focused, fresh);
    } catch (error) {
      const cause = error instanceof TypeError ? "`loopd ui` does not answer." : error.message;
      part.append(Object.assign(document.createElement("span"), { role: "alert", className: "caution", textContent: ` Not loaded. ${cause}` }));
    } finally {
      part.ariaBusy = null;
    }
  }

  // To the same button of the gap that is left, or else to the first new line.
  function passFocus(link, fresh) {
    const inside = (selector) => fresh.flatMap((each) => [...each.querySelectorAll(selector)]);
    const links = inside("a[href]").filter((each) => each.closest(".gap"));
    const same = !link.matches(".more") && links.find((each) => each.textContent === link.textContent);
    (same || inside(".line > .number")[0])?.focus({ preventScroll: true });
  }

  function loadFile(file) {
    const link = file.querySelector(".load");
    return link && load(link.parentNode, link.href);
  }

  function loadThoseInView() {
    for (const file of inView) {
      if (loading >= MAX_LOADS) return;
      if (!file.open) continue;
      inView.delete(file);
      loading += 1;
      Promise.resolve(loadFile(file)).finally(() => {
        loading -= 1;
        loadThoseInView();
      });
    }
  }

  const nearby = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
    loadThoseInView();
  }, { rootMargin: "1200px 0px" });

  async function revealIn(file, side, number) {
    if (!file) return null;
    file.open = true;
    await loadFile(file);
    for (const gap of file.querySelectorAll(".gap")) {
      const [first, last] = gap.dataset[`${side}Lines`].split("-").map(Number);
      if (number < first || number > last || lineIn(file, side, number)) continue;
      const address = new URL(gap.querySelector("a").href);
      address.searchParams.delete("show");
      address.searchParams.set("line", `${side}-${number}`);
      await load(gap, address);
    }
    return lineIn(file, side, number);
  }

  async function followHash() {
    const [, id, side, number] = location.hash.match(/^#(file-[0-9a-f]+)(?:-(old|new)-(\d+))?$/) ?? [];
    const file = id && byId(id);
    if (!file) return;
    file.open = true;
    file.scrollIntoView();
    file.querySelector("summary").focus({ preventScroll: true });
    const line = number && (await revealIn(file, side, +number));
    document.querySelector(".line.linked")?.classList.remove("linked");
    if (!line) return;
    line.classList.add("linked");
    line.scrollIntoView({ block: "center" });
  }

  function showControls() {
    for (const button of document.querySelectorAll(".switch [data-layout]")) button.ariaPressed = button.dataset.layout === root.dataset.layout;
    if (byId("fold-all")) byId("fold-all").textContent = allFiles().some((file) => file.open) ? "Fold all" : "Unfold all";
  }

  function updateList() {
    const wanted = byId("file-filter").value.trim().toLowerCase();
    for (const link of byId("file-links").querySelectorAll("a")) {
      const file = byId(link.hash.slice(1));
      link.hidden = !file.querySelector(".path").textContent.toLowerCase().includes(wanted);
      link.toggleAttribute("data-viewed", file.querySelector(".viewed input").checked);
    }
  }

  function markCurrentFile() {
    const list = byId("file-links");
    const file = allFiles().find((each) => each.getBoundingClientRect().bottom > 48);
    const link = file && list.querySelector(`[href="#${file.id}"]`);
    if (!link || link.ariaCurrent) return;
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    link.ariaCurrent = "true";
    const [box, place] = [list, link].map((each) => each.getBoundingClientRect());
    if (!link.hidden && (place.top < box.top || place.bottom > box.bottom)) list.scrollTop += place.top - box.top - box.height / 2;
  }

  // Take over what differs in a refreshed section. A file that looks the same is left alone.
  function merge(section, fresh) {
    const focused = section.contains(document.activeElement) ? document.activeElement : null;
    const focusedFile = focused?.closest(".file")?.id;
    const { scrollTop } = byId("file-links");
    const isSameBar = served.bar === fresh.querySelector("#diff-bar").outerHTML;
    const isSameRest = served.rest === fresh.querySelector("#diff-rest").outerHTML;
    remember(fresh);
    Object.assign(section.dataset, fresh.dataset);
    byId("file-list").hidden = fresh.querySelector("#file-list").hidden;
    for (const id of ["file-links", !isSameBar && "diff-bar", !isSameRest && "diff-rest"]) {
      if (id) byId(id).replaceWith(fresh.querySelector(`#${id}`));
    }
    const files = [...fresh.querySelectorAll(".file")];
    const ids = new Set(files.map((file) => file.id));
    for (const file of allFiles()) if (!ids.has(file.id)) file.remove();
    let next = byId("diff-rest");
    for (const file of files.reverse()) {
      const old = byId(file.id);
      if (old?.dataset.key !== file.dataset.key) {
        if (old) file.open = old.open || (file.open && old.querySelector(".viewed input").checked) || file.querySelectorAll(".annotations > *").length > old.querySelectorAll(".annotations > *").length;
        old?.remove();
        next.before(file);
        prepare(file);
      }
      next = byId(file.id);
    }
    byId("file-links").scrollTop = scrollTop;
    if (focused && !focused.isConnected) (byId(focused.id) ?? byId(focusedFile)?.querySelector("summary"))?.focus({ preventScroll: true });
    updateList();
    showControls();
    markCurrentFile();
  }

  const served = {};
  function remember(section) {
    served.bar = section.querySelector("#diff-bar").outerHTML;
    served.rest = section.querySelector("#diff-rest").outerHTML;
  }

  // A changed file that the reader has open gets its new lines before it replaces the old ones.
  async function fillOpenFiles(fresh) {
    for (const file of fresh.querySelectorAll(".file:has(.load)")) {
      const old = byId(file.id);
      if (!old?.open || old.dataset.key === file.dataset.key || old.querySelector(".load")) continue;
      const body = await fetchBody(file, file.querySelector(".load").getAttribute("href")).catch(() => null);
      if (body) file.querySelector(".body").replaceWith(body);
    }
  }

  let refreshing = Promise.resolve();
  addEventListener("live:swap", (event) => {
    const { target: section, detail: fresh } = event;
    if (section.id !== "diff") return;
    event.preventDefault();
    refreshing = refreshing.then(async () => {
      await fillOpenFiles(fresh);
      keepingPlace(() => merge(section, fresh));
      announce(section, "diff:changed");
    }).catch(reportError);
  });

  addEventListener("click", (event) => {
    const { target } = event;
    if (!target.closest?.("#diff") || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const link = target.closest(".gap a, a.load, a.as-text");
    if (link) {
      event.preventDefault();
      load(link.parentNode, link.href);
    } else if (target.matches(".switch button")) {
      keepingPlace(() => {
        root.dataset.layout = localStorage.diffLayout = target.dataset.layout;
        allFiles().forEach(addTwins);
      });
      showControls();
    } else if (target.id === "fold-all") {
      const open = !allFiles().some((file) => file.open);
      for (const file of allFiles()) file.open = open;
    } else if (target.closest("#file-links a")?.hash === location.hash) followHash();
    else if (target.closest(".file[open] > summary") && target.closest(".file").getBoundingClientRect().top < 0) {
      target.closest(".file").scrollIntoView(); // or folding it would leave the reader far below
    }
  });

  // Side by side, a selection stays in the half where it began.
  addEventListener("pointerdown", ({ target }) => {
    const line = target.closest?.(".line, .twin");
    if (line) line.closest(".file").dataset.selecting = line.matches(".removed, .twin") ? "old" : "new";
  });

  addEventListener("keydown", (event) => {
    const step = { "]": 1, "[": -1 }[event.key];
    const isShortcut = event.metaKey || (event.ctrlKey && !event.altKey); // AltGr is Ctrl and Alt
    if (!step || isShortcut || event.target.matches("input:not([type=checkbox]), textarea, select")) return;
    const files = allFiles();
    const current = document.activeElement.closest(".file") ?? files.findLast((file) => file.getBoundingClientRect().top < 16);
    const file = files[files.indexOf(current) + step];
    file?.scrollIntoView();
    file?.querySelector("summary").focus({ preventScroll: true });
  });

  addEventListener("DOMContentLoaded", () => {
    if (!byId("diff")) return;
    remember(byId("diff"));
    // Later, so that every other script is listening.
    setTimeout(() => {
      allFiles().forEach(prepare);
      updateList();
      followHash();
    });
    showControls();
    byId("diff").addEventListener("toggle", ({ target }) => {
      if (!target.matches(".file")) return;
      showControls();
      loadThoseInView();
    }, true);
    byId("file-filter").addEventListener("input", updateList);
    byId("file-filter").addEventListener("keydown", ({ key }) => key === "Enter" && byId("file-links").querySelector("a:not([hidden])")?.click());
    addEventListener("hashchange", followHash);
    addEventListener("scroll", markCurrentFile, { passive: true });
  });

  return { reveal: (path, side, number) => revealIn(allFiles().find((file) => file.dataset.path === path), side, +number) };
})();
