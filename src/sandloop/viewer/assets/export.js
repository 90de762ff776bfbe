// Stands in for the server in an exported page: it opens rows, filters them, and gives frames their files.
const main = one("main");
const first = [...main.childNodes];
const held = new Map(all("template[data-row]").map((page) => [page.dataset.row, page.content]));
const searched = new Map();
let openRow = null;
let listing = { query: "", y: 0 };

function textOf(row) {
  if (!searched.has(row)) {
    const page = held.get(one(".id", row).textContent);
    const parts = [...all(".id, .question, .truth, .said", row), ...(page ? all("[data-searched], .cause", page) : [])];
    searched.set(row, parts.map((part) => part.textContent.toLowerCase()).join("\n"));
  }
  return searched.get(row);
}

function listRows() {
  const listed = one("#listed");
  if (!listed) return;
  const show = one(".tabs :checked")?.value || "all";
  const asked = (query.get("q") ?? "").trim();
  const words = wordsOf(asked);
  const isInGroup = (row) => !query.get("group") || JSON.parse(row.dataset.groups ?? "[]").includes(query.get("group"));
  const rows = [...one("#every-row").content.children].filter(
    (row) => row.dataset.shows.split(" ").includes(show) && isInGroup(row) && words.every((word) => textOf(row).includes(word)),
  );
  const isNamed = (row) => one(".id", row).textContent === asked;
  if (["better", "worse", "disagreeing"].includes(show)) rows.sort((a, b) => b.dataset.gap - a.dataset.gap);
  if (asked) rows.sort((a, b) => isNamed(b) - isNamed(a));
  const most = Number(listed.dataset.most);
  const pages = Math.max(1, Math.ceil(rows.length / most));
  const page = Math.max(1, Math.min(parseInt(query.get("page")) || 1, pages));
  listed.replaceChildren(...rows.slice((page - 1) * most, page * most).map((row) => row.cloneNode(true)));
  one(".pager span").textContent = counted(rows.length, "row") + (pages > 1 ? `, page ${page} of ${pages}` : "");
  for (const [link, to] of [[one("a[rel=prev]"), page - 1], [one("a[rel=next]"), page + 1]]) {
    if (to < 1 || to > pages) link.removeAttribute("href");
    else link.setAttribute("href", `?${new URLSearchParams({ ...Object.fromEntries(query), page: to })}#rows`);
  }
}

// Each file is in the page once: in its picture, or else in its link.
function filesNear(element) {
  const files = all("[data-files] .file", element.closest("[data-run]"));
  const contentOf = (file) => one(".preview > img", file)?.src ?? one("a[download]", file).href;
  return new Map(files.map((file) => [file.dataset.name, contentOf(file)]));
}

function fillFrame(frame, name) {
  const given = JSON.stringify([[...filesNear(frame)], name]).replaceAll("<", "\\u003c");
  frame.srcdoc = `\x3cscript>${one("#frame-script").textContent}\nunpack(...${given})\x3c/script>`;
}

function fillFiles() {
  for (const run of all("[data-run]")) {
    const copies = all("[data-copy-of]", run);
    const files = copies.length ? filesNear(run) : null;
    for (const copy of copies) copy[copy.matches("a") ? "href" : "src"] = files.get(copy.dataset.copyOf);
  }
  fillOpenFrames();
}

function fillOpenFrames() {
  for (const frame of all(".file[open] iframe:not([srcdoc])")) fillFrame(frame, frame.title);
}

function show() {
  const row = held.has(query.get("row")) ? query.get("row") : null;
  const isBack = row === null && openRow !== null;
  if (row !== openRow) {
    if (openRow === null) listing.y = scrollY;
    main.replaceChildren(...(row === null ? first : [held.get(row).cloneNode(true)]));
    scrollTo(0, 0);
  }
  openRow = row;
  if (row === null) listing.query = `${query}`;
  fillFilters();
  filterSteps();
  listRows();
  fillFiles();
  if (isBack) scrollTo(0, listing.y);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [search, anchor] = link.getAttribute("href").split("#");
  setAddress(new URLSearchParams(link.rel === "up" ? listing.query : search), { push: true });
  show();
  if (anchor) reveal(anchor);
});
document.addEventListener("query", () => {
  listing.query = `${query}`;
  listRows();
});
document.addEventListener("toggle", fillOpenFrames, true);
addEventListener("popstate", () => {
  query = new URLSearchParams(location.search);
  show();
});
addEventListener("message", ({ source, data }) => {
  const frame = frameOf(source);
  if (frame && filesNear(frame).has(data?.open)) fillFrame(frame, data.open);
});

show();
