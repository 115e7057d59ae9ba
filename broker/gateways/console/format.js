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

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export function sum(items, amount) {
  return items.reduce((total, item) => total + amount(item), 0);
}
