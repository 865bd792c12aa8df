// Building elements. Strings only ever become text nodes or attribute values, never markup.

/** `tag` may have classes, as in "p.note". Children may be nested arrays; false and null are left out. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  for (const child of children.flat(Infinity)) {
    if (child === false || child === "" || child == null) continue;
    if (child.constructor !== Object) element.append(child);
    else for (const [key, value] of Object.entries(child)) setAttribute(element, key, value);
  }
  return element;
}

function setAttribute(element, key, value) {
  // The content security policy forbids the style attribute, but not this.
  if (key === "style") element.style.cssText = value;
  else if (value === false || value == null) element.removeAttribute(key);
  else element.setAttribute(key, value === true ? "" : value);
}

/** Gives `old` the children of `fresh`, in place, so that focus, scrolling and typing go on. */
export function update(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, n) => {
    const present = old.childNodes[n];
    if (!present) old.append(child);
    else if (present.nodeName !== child.nodeName) present.replaceWith(child);
    else if (present.nodeType === Node.TEXT_NODE) {
      if (present.data !== child.data) present.data = child.data;
    } else {
      const value = child.value;
      for (const key of new Set([...present.getAttributeNames(), ...child.getAttributeNames()])) {
        const same = present.getAttribute(key) === child.getAttribute(key);
        if (!same && key !== "open") setAttribute(present, key, child.getAttribute(key));
      }
      update(present, child);
      if (present.matches("input, select") && present.value !== value) present.value = value;
    }
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

export const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const natural = new Intl.Collator("en", { numeric: true }).compare;
export const joined = (items) => items.map((item, n) => [n > 0 && ", ", item]);

/** The first few, each through `show`, and how many more there are. */
export function some(items, show = String, most = 4) {
  const more = items.length - most;
  return [
    joined(items.slice(0, most).map((item) => show(item))),
    more > 0 && ` and ${number(more)} more`,
  ];
}

/** `view` is "node", "pool", "pod" or "claim". */
export function link(view, name, ...children) {
  const href = `#/${view}/${name.split("/").map(encodeURIComponent).join("/")}`;
  return h("a", { href }, children.length ? children : name);
}

export function table(headings, rows, numericFrom = Infinity) {
  const cell = (tag) => (content, n) => h(n >= numericFrom ? `${tag}.number` : tag, content);
  const head = h("thead", h("tr", headings.map(cell("th"))));
  return h(
    "div.scroll",
    h(
      "table",
      head,
      h(
        "tbody",
        rows.map((row) => h("tr", row.map(cell("td")))),
      ),
    ),
  );
}

export const list = (items) =>
  items.length > 0 &&
  h(
    "ul",
    items.map((item) => h("li", item)),
  );
export const section = (title, content, tag = "h2") =>
  content && h("section", h(tag, title), content);
export const notice = (title, ...advice) => h("div.notice", h("h2", title), h("p", advice));
export const working = (what) => h("p.dim", { role: "status" }, `${what}…`);
export const code = (text) => h("code", text);
