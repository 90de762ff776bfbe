// Runs first in the frame of a run's HTML. It tells the page above what could not be loaded.
(() => {
  const tell = (unloaded) => parent.postMessage({ unloaded }, "*");
  const short = (address) => address.replace(/^http:\/\/[^/]+\/site\/\w+\//, "");
  addEventListener("securitypolicyviolation", ({ blockedURI }) => /^(http|ws)/.test(blockedURI) && tell(short(blockedURI)));
  addEventListener("error", ({ target }) => /^http/.test(target.src || target.href) && tell(short(target.src || target.href)), true);
  // Dialogs are not allowed, as they would hold the viewer up. Without a word the page would only seem broken.
  for (const name of ["alert", "confirm", "prompt"]) window[name] = () => (tell(`a dialog of ${name}()`), null);

  // A frame without an origin has no storage, and many pages stop at that. This one lasts until the frame is closed.
  for (const name of ["localStorage", "sessionStorage"]) {
    const items = Object.create({
      getItem: (key) => (Object.hasOwn(items, key) ? items[key] : null),
      setItem: (key, value) => void (items[key] = String(value)),
      removeItem: (key) => void delete items[key],
      clear: () => Object.keys(items).forEach(items.removeItem),
      key: (index) => Object.keys(items)[index] ?? null,
      get length() {
        return Object.keys(items).length;
      },
    });
    Object.defineProperty(window, name, { value: items });
  }
})();
