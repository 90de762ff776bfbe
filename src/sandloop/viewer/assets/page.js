// What every page does, live or exported: the keyboard, searches, and small controls.
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
let query = new URLSearchParams(location.search);

function setAddress(wanted, { push = false, hash = "" } = {}) {
  query = wanted;
  try {
    history[push ? "pushState" : "replaceState"](null, "", `${location.pathname}${wanted.size ? "?" : ""}${wanted}${hash}`);
  } catch {
    // A preview that has no origin, as in a mail program, may not change its address.
  }
}

function fillFilters() {
  for (const field of all(".filters [name]")) {
    const value = query.get(field.name) ?? "";
    if (field.type === "radio") field.checked = field.value === (value === "all" ? "" : value);
    else field.value = value;
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
}

// A run's steps are all in the page, so they are searched here.
function filterSteps() {
  const form = one("#step-filters");
  if (!form) return;
  const words = wordsOf(form.elements.q.value);
  const show = form.elements.show.value || "all";
  const blocks = all("#history > .block, #steps > .block");
  const found = blocks.filter((block) => {
    const text = words.length ? all(".body > :not(.spent)", block).map((part) => part.textContent).join("\n").toLowerCase() : "";
    block.hidden = !block.dataset.shows.split(" ").includes(show) || !words.every((word) => text.includes(word));
    return !block.hidden;
  });
  if (words.length && found.some((block) => block.parentElement.id === "history")) one("#history").open = true;
  one("output", form).value = words.length || show !== "all" ? `${found.length} of ${blocks.length} shown` : "";
  markWords(words, found);
}

function markWords(words, blocks) {
  const ranges = [];
  for (const block of words.length ? blocks : []) {
    const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    while (ranges.length < 2000 && walker.nextNode()) {
      const node = walker.currentNode;
      const text = node.data.toLowerCase();
      for (const word of words) {
        for (let at = text.indexOf(word); at >= 0 && ranges.length < 2000; at = text.indexOf(word, at + word.length)) {
          ranges.push(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: at + word.length }));
        }
      }
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
}

function applyFilters(form) {
  const wanted = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const isOfSteps = form.id === "step-filters";
  if (isOfSteps && query.has("page")) wanted.set("page", query.get("page"));
  setAddress(wanted);
  if (isOfSteps) filterSteps();
  else document.dispatchEvent(new Event("query"));
}

document.addEventListener("input", ({ target }) => target.form && applyFilters(target.form));
document.addEventListener("submit", (event) => {
  event.preventDefault();
  document.activeElement.blur();
});

function reveal(id) {
  const target = document.getElementById(id);
  if (target?.closest(".block[hidden]")) {
    setAddress(new URLSearchParams());
    fillFilters();
    filterSteps();
  }
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target?.scrollIntoView();
}

async function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  await navigator.clipboard?.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  const anchor = target.closest('a[href^="#"]');
  if (anchor) reveal(anchor.getAttribute("href").slice(1));
  else if (target.matches(".copy")) copy(target);
  else if (target.matches(".enlarge")) one("iframe", target.closest(".preview")).requestFullscreen();
  else if (target.id === "keys") one("#help").showModal();
  else if (target.id === "help") target.close();
});

function moveFocus(by) {
  const items = all("[data-item]").filter((item) => item.checkVisibility());
  const isInSight = (item) => item.getBoundingClientRect().bottom > 60 && item.getBoundingClientRect().top < innerHeight;
  const current = document.activeElement.closest("[data-item]");
  const at = items.indexOf(current);
  const next = at >= 0 && isInSight(current) ? items[at + by] : items.find((item) => item.getBoundingClientRect().bottom > 60);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.matches(".block, .side") ? "start" : "nearest" });
}

// The heights of a long run's steps are guesses until they are seen, so the end moves for a few frames.
function goToTheEnd(frames = 10) {
  scrollTo(0, document.documentElement.scrollHeight);
  if (frames) requestAnimationFrame(() => goToTheEnd(frames - 1));
}

const KEYS = {
  "/": () => one("input[type=search]")?.focus(),
  "?": () => one("#help").showModal(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  n: () => one("a[rel=next][href]")?.click(),
  p: () => one("a[rel=prev][href]")?.click(),
  u: () => (one("a[rel=up]") ?? all(".crumbs a").at(-1))?.click(),
  e: () => (one("#follow:not([hidden])") ? one("#follow").click() : goToTheEnd()),
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input[type=search], select");
  if (event.ctrlKey || event.metaKey || event.altKey || one("#help").open) return;
  if (isTyping && event.key === "Escape") event.target.blur();
  else if (!isTyping && Object.hasOwn(KEYS, event.key)) KEYS[event.key]();
  else return;
  event.preventDefault();
});

// A frame tells what it could not load. It runs the model's code, so that is shown as text and trusted for nothing else.
const frameOf = (source) => all("iframe").find((frame) => frame.contentWindow === source);
const unloaded = new WeakMap();
addEventListener("message", ({ source, data }) => {
  const frame = frameOf(source);
  if (!frame || typeof data?.unloaded !== "string") return;
  const names = unloaded.get(frame) ?? new Set();
  if (names.size < 10) unloaded.set(frame, names.add(data.unloaded.slice(0, 120)));
  one(".unloaded", frame.parentElement).textContent =
    `Not loaded: ${[...names].join(", ")}. Here it has only the run's files that this page holds, no network, and no sending of forms.`;
});

fillFilters();
filterSteps();
// The heights of a long run's steps are guesses until they are seen, so a position in pixels cannot be restored.
addEventListener("pagehide", () => (history.scrollRestoration = location.hash && one(".long") ? "manual" : "auto"));
if (location.hash) reveal(location.hash.slice(1));
