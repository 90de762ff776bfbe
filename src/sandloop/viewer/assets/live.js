// Keeps the page current. Only what changed is touched, so the reader's place, open folds, typing and players stay.
const main = one("main");
const READERS = ["open", "hidden"]; // Attributes that the reader has the say on.
let version = "";
let lastText = "";
let patience = 4; // The pause, in multiples of the time that a request takes. It grows while nothing changes.
let timer, request;

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data !== fresh.data && (old.data = fresh.data));
  if (old.hasAttribute("data-own") || (old.isEqualNode(fresh) && !fresh.querySelector("#steps"))) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id).filter(Boolean));
  const since = Number(fresh.dataset?.since ?? 0);
  let at = since ? old.children[since - 1].nextSibling : old.firstChild;
  const drop = () => ([at] = [at.nextSibling, at.remove()]);
  for (const node of wanted) {
    const keyed = node.id && document.getElementById(node.id);
    let match = keyed?.parentNode === old ? keyed : null;
    while (at && (at.id ? !ids.has(at.id) : match)) drop();
    if (!node.id && !at?.id && at?.nodeName === node.nodeName) match = at;
    if (match && match === at) at = at.nextSibling;
    else old.insertBefore(match ?? node, at);
    if (match) update(match, node);
  }
  while (at) drop();
}

// Following is the reader's choice, and is not read off the page's height, which changes as parts are laid out.
const isAtTheEnd = () => innerHeight + scrollY > document.documentElement.scrollHeight - 40;
const isRunning = () => main.hasAttribute("data-running");
let following = false;
let lastY = scrollY;

function follow(wanted) {
  following = wanted;
  one("#follow").hidden = wanted || !isRunning();
  if (wanted) scrollTo(0, document.documentElement.scrollHeight);
}

addEventListener("scroll", () => {
  if (scrollY < lastY && !isAtTheEnd()) follow(false);
  else if (scrollY > lastY && isAtTheEnd() && isRunning() && !following) follow(true);
  lastY = scrollY;
});
main.addEventListener("click", ({ target }) => target.closest("summary, a, input, select") && follow(false));
main.addEventListener("focusin", () => follow(false));
addEventListener("wheel", ({ deltaY }) => deltaY < 0 && scrollY > 0 && follow(false), { passive: true });
one("#follow").addEventListener("click", () => follow(true));
new ResizeObserver(() => following && follow(true)).observe(main);

function keepingThePlace(change) {
  const marks = scrollY && !following ? all("main > [id], .file, .change, #steps > .block:not([hidden]), .entry, .side") : [];
  const mark = marks.findLast((each) => each.id !== "sections" && each.checkVisibility() && each.getBoundingClientRect().top < innerHeight / 2);
  const top = mark?.getBoundingClientRect().top;
  change();
  if (mark?.isConnected) scrollBy(0, mark.getBoundingClientRect().top - top);
  lastY = following ? lastY : scrollY;
  follow(following);
}

// The middle of a long run arrives as plain text.
const rendering = new Set();
const nearing = new IntersectionObserver(
  (seen) => seen.forEach(({ isIntersecting, target }) => isIntersecting && render(target.dataset.rough)),
  { rootMargin: "200% 0px" },
);
const watchRoughBlocks = () => (nearing.disconnect(), all("[data-rough]").forEach((block) => nearing.observe(block)));

async function render(batch) {
  if (batch === undefined || rendering.has(batch)) return;
  rendering.add(batch);
  const text = await fetch(`${location.pathname}?batch=${batch}`).then((response) => response.text(), () => "");
  const blocks = all(".block", new DOMParser().parseFromString(text, "text/html"));
  keepingThePlace(() => {
    for (const block of blocks) if (one(`#${block.id}[data-rough]`)) update(one(`#${block.id}`), block);
    filterSteps();
  });
  rendering.delete(batch);
}

async function load(since) {
  const wanted = new URLSearchParams(query);
  if (since) wanted.set("since", since);
  const response = await fetch(`${location.pathname}?${wanted}`, { headers: { "if-none-match": version }, signal: request.signal });
  const text = response.status === 304 ? lastText : await response.text();
  if (text !== lastText) {
    const fresh = one("main", new DOMParser().parseFromString(text, "text/html"));
    if (since && fresh.dataset.run !== main.dataset.run) return load(0); // The folder holds another run now.
    keepingThePlace(() => {
      update(main, fresh);
      filterSteps();
    });
    watchRoughBlocks();
  }
  patience = text === lastText ? Math.min(2 * patience, 32) : 4;
  [version, lastText] = [response.headers.get("etag") ?? "", text];
}

async function refresh() {
  const began = performance.now();
  const own = (request = new AbortController());
  try {
    // The last two blocks are sent again, since what is recorded later may belong to them.
    if (!document.hidden) await load(Math.max(0, (one("#steps")?.childElementCount ?? 0) - 2));
    one("#offline").hidden = true;
  } catch {
    one("#offline").hidden = own.signal.aborted;
  }
  if (!own.signal.aborted) timer = setTimeout(refresh, Math.min(10_000, Math.max(700, patience * (performance.now() - began))));
}

document.addEventListener("query", () => {
  request?.abort();
  clearTimeout(timer);
  version = "";
  timer = setTimeout(refresh, 150);
});

// The way back from a row leads to the rows as they were narrowed.
if (one("#listed")) addEventListener("pagehide", () => sessionStorage.setItem(location.pathname, query));
main.addEventListener("click", ({ target }) => {
  if (target.rel === "up") target.href = `?${sessionStorage.getItem(location.pathname) ?? ""}#rows`;
});

watchRoughBlocks();
follow(isRunning() && isAtTheEnd());
timer = setTimeout(refresh, 700);
