// One far file, as text or as a picture. Its bytes never become a document, so nothing in it runs.

import { act } from "./actions.js";
import { request, route } from "./api.js";
import { h } from "./dom.js";
import { size } from "./format.js";
import { live } from "./live.js";
import { button, empty, waiting } from "./widgets.js";

const PICTURES = {
  ...Object.fromEntries(["png", "jpeg", "gif", "webp", "bmp", "avif"].map((it) => [it, it])),
  jpg: "jpeg",
  svg: "svg+xml",
};
const [SOME_TEXT, MOST_TEXT] = [64 << 10, 1 << 20];
const [SMALL_PICTURE, LARGEST_PICTURE] = [2 << 20, 32 << 20];

/** `onFolder` is called if a link turns out to lead to one. */
export function previewPanel(job, leaving, onFolder) {
  const element = h(".preview", empty("Choose a file to see it here."));
  let [current, known, reading] = [null, null, new AbortController()];

  const draw = (...body) =>
    element.replaceChildren(h("div", h("header", h("code", current)), body));

  /** `bytes` is its size, if that is known. */
  function open(path, bytes) {
    [current, known] = [path, bytes];
    reading.abort();
    reading = new AbortController();
    const type = PICTURES[path.split(".").at(-1).toLowerCase()];
    const load = () => read(LARGEST_PICTURE, (blob) => picture(blob, `image/${type}`, path));
    if (typeof type !== "string") read(SOME_TEXT + 1, (blob) => text(blob, SOME_TEXT));
    else if (bytes >= LARGEST_PICTURE)
      draw(empty(`At ${size(bytes)} it is too large to show. Fetch it.`));
    else if (bytes > SMALL_PICTURE) draw(empty(button(`Show it (${size(bytes)})`, load)));
    else load();
    live.onChange();
  }

  async function read(most, shown) {
    const [path, signal] = [current, AbortSignal.any([leaving, reading.signal])];
    draw(waiting("Reading…"));
    await new Promise(setTimeout); // lets a read that was given up for this one end
    const work = async (options) => {
      try {
        const reply = await request(route("/ui/files/content", { job, path, most }), options);
        const isLater = reply.headers.get("X-Is-Later") === "1";
        const note =
          isLater &&
          h("p.note.paused", `This was written after job ${job} ended, so it is not that job's.`);
        return [note, await shown(await reply.blob())];
      } catch (error) {
        if (error.message.includes(" is a folder.")) onFolder(path);
        return [empty(options.signal.aborted ? "Cancelled." : error.message)];
      }
    };
    const body = await act(`Reading ${path}`, work, { leaving: signal, cancels: true });
    if (!signal.aborted) draw(...(body ?? []));
  }

  async function text(blob, most) {
    const content = await blob.slice(0, most).text();
    if (content.includes("\0")) return empty("This is not text. Fetch it to open it here.");
    if (!content) return empty("The file is empty.");
    const more = () => read(MOST_TEXT + 1, (longer) => text(longer, MOST_TEXT));
    return [
      h("pre", { tabindex: 0, "aria-label": "Preview" }, content),
      blob.size > most &&
        h("p.note", `The first ${size(most)}. `, most < MOST_TEXT && button("More", more, "link")),
    ];
  }

  /** Read it again, since it may have changed. */
  const renew = () => current != null && open(current, known);

  return { open, renew, path: () => current, element };
}

async function picture(blob, type, path) {
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([blob], { type }));
  await new Promise((resolve) => (reader.onloadend = resolve));
  const image = h("img", { src: reader.result, alt: path });
  await image.decode().catch(() => {
    throw new Error("This is not a picture that the browser can show, or it is not yet whole.");
  });
  return h(".picture", type.includes("svg") ? asPixels(image) : image);
}

/** An SVG may have scripts, which "Open image in new tab" would run. */
function asPixels(image) {
  const [wide, tall] = [image.naturalWidth || 800, image.naturalHeight || 600];
  const zoom = 1600 / Math.max(wide, tall);
  const [width, height] = [wide, tall].map((it) => Math.ceil(it * zoom));
  const canvas = h("canvas", { width, height, role: "img", "aria-label": image.alt });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  return canvas;
}
