// Numbers and times, in the spelling of the command line. Times are seconds since the epoch.

export const seconds = (iso) => (iso ? Date.parse(iso) / 1000 : null);

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);

export function duration(length) {
  if (length == null) return "–";
  if (length > 0 && length < 0.05) return "<0.1s";
  if (length > 0 && length < 0.95) return `${length.toFixed(1)}s`;
  let left = Math.max(0, Math.round(length));
  const parts = [];
  for (const [unit, size] of Object.entries({ d: 86400, h: 3600, m: 60, s: 1 })) {
    const whole = Math.floor(left / size);
    left -= whole * size;
    if (whole || parts.length) parts.push(whole ? whole + unit : "");
  }
  return parts.slice(0, 2).join(" ").trim() || "0s";
}

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${units[power]}`;
}

/** The time of day, with the date unless it is today. */
export function moment(iso) {
  if (!iso) return "";
  const date = new Date(iso);
  const time = date.toTimeString().slice(0, 8);
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} ${time.slice(0, 5)}`;
}

/** As words, but with the digits in them by value, so that `12_9` comes before `12_10`. */
export const { compare } = new Intl.Collator("en", { numeric: true });

/** A job that was sent no files has a version of zeros. */
export const shortVersion = ({ version }) =>
  /[^0]/.test(version ?? "") ? version.slice(0, 8) : null;
