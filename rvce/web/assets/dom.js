// Building elements. A string only ever becomes a text node, so no name or log can become markup.

const HANDLERS = [
  ...["onclick", "oninput", "onchange", "onsubmit"],
  ...["onkeydown", "onblur", "onpointermove", "onpointerleave"],
];
const DRAWN = ["svg", "path"];

/** `h("td.number", {title: "…"}, child, …)`. Children that are false or null are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = DRAWN.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  element.classList.add(...classes);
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

/**
 * Give `parent` these children, touching only what differs, so focus and selection survive.
 * An element with a `data-key` is only ever reused for that key, wherever it moves.
 */
export function show(parent, ...children) {
  const focused = document.activeElement;
  const nodes = kept(children).map((it) => (it instanceof Node ? it : new Text(it)));
  arrange(parent, nodes);
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true }); // moving an element takes its focus away
  }
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function arrange(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), identity);
  const nodes = wanted.map((fresh) => update(spare.get(identity(fresh))?.pop(), fresh));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, fresh) {
  if (!old) return fresh;
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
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
  const { checked, value } = fresh;
  arrange(old, [...fresh.childNodes]);
  if (old.type === "checkbox") old.checked = checked;
  if (old.nodeName === "SELECT" && old.value !== value) old.value = value;
  return old;
}
