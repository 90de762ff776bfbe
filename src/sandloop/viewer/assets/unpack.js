// Runs in a frame of an exported page, where there is no server. It writes a run's HTML with each address replaced by
// the file's content, and does the same for what the page's scripts ask for later.
function unpack(entries, page) {
  const ROOT = "https://run.invalid/";
  const files = new Map(entries);
  const addressOf = (name) => ROOT + name.split("/").map(encodeURIComponent).join("/");
  const here = addressOf(page);
  const textOf = (name) => new TextDecoder().decode(Uint8Array.from(atob(files.get(name).split(",")[1]), (c) => c.charCodeAt(0)));
  const asData = (type, text) => `data:${type};charset=utf-8,${encodeURIComponent(text).replace(/[()']/g, escape)}`;

  function nameOf(address, base) {
    const url = URL.parse(address, base);
    if (!url?.href.startsWith(ROOT) || /^(#|$)/.test(address)) return null;
    const path = decodeURIComponent(url.pathname.slice(1).replace(/%(?![\da-f]{2})/gi, "%25"));
    const name = /(^|\/)$/.test(path) ? `${path}index.html` : path;
    if (!files.has(name)) parent.postMessage({ unloaded: name }, "*");
    return name;
  }

  function content(address, base = here, depth = 0) {
    const name = nameOf(String(address), base);
    if (name === null) return address;
    if (!files.has(name)) return "data:,";
    if (name.endsWith(".css") && depth < 5) return asData("text/css", style(textOf(name), addressOf(name), depth + 1));
    if (/\.m?js$/.test(name)) return asData("text/javascript", script(textOf(name), addressOf(name)));
    return files.get(name) + new URL(address, base).hash;
  }

  const style = (text, base, depth) =>
    text.replace(/url\(\s*(?:"([^"\n]*)"|'([^'\n]*)'|([^()'"\s]+))\s*\)|(@import\s*)["']([^"'\n]+)["']/g, (whole, a, b, c, at = "", d) => {
      const address = a ?? b ?? c ?? d;
      const found = content(address, base, depth);
      return found === address ? whole : `${at}url(${found})`;
    });

  // A module from a data address has nothing to be relative to. So its imports are made absolute, for the map below.
  const absolute = (address, base) => (files.has(nameOf(address, base)) ? addressOf(nameOf(address, base)) : address);
  const script = (text, base) =>
    text
      .replace(/(\bfrom\s*|\bimport\s*(?:\(\s*)?)(["'])(\.{0,2}\/[^"'\n]+)\2/g, (_, lead, __, address) => lead + JSON.stringify(absolute(address, base)))
      .replaceAll("import.meta.url", () => JSON.stringify(base));

  function rewrite(element) {
    for (const name of ["src", "poster", ...(element.matches("link, image, use") ? ["href"] : [])]) {
      const address = element.getAttribute(name);
      if (address && content(address) !== address) element.setAttribute(name, content(address));
    }
    if (element.hasAttribute("srcset") && element.hasAttribute("src")) element.removeAttribute("srcset");
    if (element.getAttribute("style")?.includes("url(")) element.setAttribute("style", style(element.getAttribute("style"), here, 0));
    if (element.matches("style") && /url\(|@import/.test(element.textContent)) element.textContent = style(element.textContent, here, 0);
  }

  const written = new DOMParser().parseFromString(textOf(page), "text/html");
  const modules = [...files.keys()].filter((name) => /\.m?js$/.test(name));
  const imports = {};
  for (const name of modules) imports[addressOf(name)] = content(addressOf(name));
  for (const element of written.querySelectorAll("script")) {
    if (element.type === "importmap") {
      for (const [name, address] of Object.entries(JSON.parse(element.text).imports ?? {})) imports[name] = content(address);
      element.remove();
    } else if (element.type === "module" && files.has(nameOf(element.getAttribute("src") ?? "", here))) {
      element.text = `import ${JSON.stringify(absolute(element.getAttribute("src"), here))}`;
      element.removeAttribute("src");
    } else if (/^(module|text\/javascript|)$/.test(element.type)) element.text = script(element.text, here);
  }
  written.querySelectorAll("*").forEach(rewrite);
  const map = Object.assign(written.createElement("script"), { type: "importmap" });
  map.text = JSON.stringify({ imports }).replaceAll("<", "\\u003c");
  written.head.prepend(map);

  const [fetched, opened] = [fetch, XMLHttpRequest.prototype.open];
  window.fetch = (asked, options) => {
    const name = nameOf(String(asked.url ?? asked), here);
    if (name === null) return fetched(asked, options);
    return files.has(name) ? fetched(files.get(name)) : Promise.resolve(new Response("", { status: 404 }));
  };
  XMLHttpRequest.prototype.open = function (method, address, ...rest) {
    opened.call(this, method, files.get(nameOf(String(address), here)) ?? address, ...rest);
  };
  for (const { prototype } of [HTMLImageElement, HTMLMediaElement, HTMLScriptElement]) {
    const { get, set } = Object.getOwnPropertyDescriptor(prototype, "src");
    Object.defineProperty(prototype, "src", { get, set(address) { set.call(this, content(address)); } });
  }
  new MutationObserver((changes) => {
    const added = changes.flatMap((change) => (change.type === "attributes" ? [change.target] : [...change.addedNodes]));
    for (const node of added) if (node instanceof Element) [node, ...node.querySelectorAll("[src], link")].forEach(rewrite);
  }).observe(document, { subtree: true, childList: true, attributeFilter: ["src"] });
  addEventListener("click", (event) => {
    const address = event.target.closest?.("a[href]")?.getAttribute("href");
    if (address === undefined || event.defaultPrevented || address.startsWith("javascript:")) return;
    event.preventDefault();
    if (address.startsWith("#")) location.hash = address;
    else parent.postMessage(/\.html?$/.test(nameOf(address, here)) ? { open: nameOf(address, here) } : { unloaded: address }, "*");
  });
  document.write(written.documentElement.outerHTML);
}
