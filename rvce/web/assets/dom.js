// Building elements. A string only ever becomes a text node, so no name or log can become markup.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

/** `h("td.number", {title: "…"}, child, …)`. Children that are false or null are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) set(element, name, value);
  }
  element.append(...kept(children));
  return element;
}

function set(element, name, value) {
  if (value === false || value == null) return;
  if (name === "style") Object.assign(element.style, value);
  else if (name === "checked" || HANDLERS.includes(name)) element[name] = value;
  else element.setAttribute(name, value === true ? "" : value);
}

function kept(children) {
  return children.flat(3).filter((child) => child != null && child !== false && child !== "");
}

/** Give `parent` these children, touching only what differs, so focus and selection survive. */
export function show(parent, ...children) {
  const wanted = kept(children).map((it) => (it instanceof Node ? it : new Text(it)));
  const present = [...parent.childNodes];
  wanted.forEach((node, place) => {
    if (place >= present.length) parent.append(node);
    else if (present[place].nodeName !== node.nodeName) present[place].replaceWith(node);
    else update(present[place], node);
  });
  for (const node of present.slice(wanted.length)) node.remove();
}

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  if (old.type === "checkbox") old.checked = fresh.checked;
  show(old, [...fresh.childNodes]);
}
