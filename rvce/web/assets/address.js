// The page's address: `#/TAB/ID,ID?SETTING=VALUE`. What is kept there outlasts Back and a reload.

const ID = /^(?:[\w.@-]+\/)?\d+(?:_\d+)?$/;

export function place() {
  const [, tab, ids = ""] = location.hash.match(/^#\/(\w+)(?:\/([^?]*))?/) ?? [];
  return { tab, ids: [...new Set(ids.split(",").filter((id) => ID.test(id)))] };
}

const settings = () => new URLSearchParams(location.hash.split("?")[1]);

export const setting = (name) => settings().get(name);

/** It adds no step to the history. */
export function remember(changes) {
  const all = settings();
  for (const [name, value] of Object.entries(changes)) all.set(name, value);
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/jobs"}?${all}`);
}
