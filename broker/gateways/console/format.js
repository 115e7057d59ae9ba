// Numbers and times, for people.

export const NONE = "–";

/** @param {number | null | undefined} value */
export function count(value) {
  if (value === null || value === undefined) return NONE;
  return value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/** @param {number} value @param {string} noun */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${count(value / 1024 ** power)} ${units[power]}`;
}

/** In UTC, as on the command line. @param {number | null} millis */
export function time(millis) {
  if (millis === null) return NONE;
  const date = new Date(millis);
  return Number.isNaN(date.getTime()) ? String(millis) : date.toISOString().replace(".000", "");
}

/** Replaces control characters, which a browser draws as boxes, with their symbols. @param {string} text */
export function visible(text) {
  return text.replace(/(?![\t\n\r])\p{Cc}/gu, (control) => {
    const code = control.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `\\x${code.toString(16)}`;
  });
}

/**
 * Reads a time such as `2024-03-10 14:00`, which is in UTC unless it has an offset, or a time ago such as `-2h`.
 * @param {string} text @returns {number} milliseconds since 1970, or NaN
 */
export function parseTime(text) {
  const ago = /^-(\d+(?:\.\d+)?) *([smhd])$/.exec(text);
  if (ago) return Math.round(Date.now() - Number(ago[1]) * 1000 * [1, 60, 3600, 86_400]["smhd".indexOf(ago[2])]);
  const parts = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) *(Z|[+-]\d\d:\d\d)?)?$/.exec(text);
  // A browser would read February 30 as a day in March.
  if (!parts || !time(Date.parse(parts[1])).startsWith(parts[1])) return NaN;
  return Date.parse(`${parts[1]}T${parts[2] ?? "00:00"}${parts[3] ?? "Z"}`);
}

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export function sum(items, amount) {
  return items.reduce((total, item) => total + amount(item), 0);
}
