// Lets the user choose lines of the diff by mouse, touch or keyboard. A file's lines are one tab stop.
const linesOf = (file) => [...file.querySelectorAll(".line")];
const numberOf = (line) => line.querySelector(".number");
export const codeOf = (line) => line.querySelector("code").textContent;

// A line's number on one side of the diff. It is NaN if that side does not have the line.
export function numberOn(side, line) {
  return Number(line.dataset.side === side ? line.dataset.line : side === "old" ? line.dataset.oldLine : NaN);
}

// Side by side, the left half of an unchanged line is a twin that stands before it.
function lineAt(target) {
  const row = target.closest?.(".line, .twin");
  return row?.matches(".twin") ? row.nextElementSibling : row;
}

// The lines from one to another. A comment is on one side, so those of the other are left out.
function span(from, to) {
  const all = linesOf(to.closest(".file"));
  const ends = all.includes(from) ? [from, to] : [to, to];
  const [first, last] = ends.map((line) => all.indexOf(line)).sort((one, other) => one - other);
  const has = (kind) => ends.some((line) => line.matches(kind));
  const side = has(".removed") && !has(".added") ? "old" : "new";
  return { side, lines: all.slice(first, last + 1).filter((line) => numberOn(side, line)) };
}

function makeTabStop(line) {
  line.closest(".file").querySelector(".number[tabindex='0']")?.setAttribute("tabindex", -1);
  const kind = line.matches(".same") ? "" : line.matches(".added") ? "added " : "removed ";
  const label = `Comment on ${kind}line ${line.dataset.line}: ${codeOf(line).slice(0, 200)}`;
  Object.assign(numberOf(line), { tabIndex: 0, role: "button", ariaLabel: label });
}

export function addTabStop(file) {
  const first = file.querySelector(".line");
  if (first && !file.querySelector(".number[tabindex='0']")) makeTabStop(first);
}

// Calls `onChoose({ side, lines }, isExtension)`. An extension takes the place of the last choice.
export function chooseLines(section, onChoose) {
  let anchor = null; // where the current range began
  let dragEnd = null;
  let isExtension = false;
  const isOn = () => section.matches(".takes-comments");
  const pressed = ({ target }) => isOn() && target.closest(".number") && lineAt(target);

  function highlight(lines) {
    for (const line of section.querySelectorAll(".chosen")) line.classList.remove("chosen");
    for (const line of lines) line.classList.add("chosen");
  }

  function choose(line) {
    highlight([]);
    makeTabStop(line);
    onChoose(span(anchor, line), isExtension);
  }

  function begin(line, { shiftKey }) {
    isExtension = shiftKey && anchor?.closest(".file") === line.closest(".file");
    if (!isExtension) anchor = line;
  }

  section.addEventListener("mousedown", (event) => {
    const line = event.button === 0 && pressed(event);
    if (!line) return;
    event.preventDefault(); // or the drag would select text
    begin(line, event);
    dragEnd = line;
  });

  section.addEventListener("mouseover", ({ target }) => {
    const line = dragEnd && lineAt(target);
    if (!line || line.closest(".file") !== dragEnd.closest(".file")) return;
    dragEnd = line;
    highlight(span(anchor, line).lines);
  });

  // A tap sends these too, and a finger that scrolls does not.
  addEventListener("mouseup", () => {
    if (dragEnd?.isConnected) choose(dragEnd);
    dragEnd = null;
  });

  // A screen reader may click with no mouse button.
  section.addEventListener("click", (event) => {
    const line = event.detail === 0 && pressed(event);
    if (!line) return;
    begin(line, event);
    choose(line);
  });

  section.addEventListener("keydown", (event) => {
    const line = pressed(event);
    if (!line || event.ctrlKey || event.metaKey || event.altKey) return;
    const all = linesOf(line.closest(".file"));
    const at = all.indexOf(line);
    const index = { ArrowUp: at - 1, ArrowDown: at + 1, PageUp: at - 20, PageDown: at + 20, Home: 0, End: all.length }[event.key];
    if (!section.querySelector(".chosen")) anchor = line;
    if (index !== undefined) {
      const next = all[Math.max(0, Math.min(index, all.length - 1))];
      highlight(event.shiftKey ? span(anchor, next).lines : []);
      makeTabStop(next);
      numberOf(next).focus();
    } else if (event.key === "Enter" || event.key === " ") {
      isExtension = false;
      choose(line);
    } else if (event.key === "Escape") highlight([]);
    else return;
    event.preventDefault();
  });

  section.addEventListener("focusout", ({ target, relatedTarget }) => {
    const staysInFile = relatedTarget?.matches(".number") && relatedTarget.closest(".file") === target.closest(".file");
    if (target.matches(".number") && !staysInFile) highlight([]);
  });
}
