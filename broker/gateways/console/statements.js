// Splits a script as the command line does, at the semicolons outside its quotes and comments, and reads statements.

/** @typedef {{text: string, start: number}} Span A piece of the editor's text, and the index at which it starts. */

const TOKEN = new RegExp([
  /--[^\n]*|\/\*/,
  /[Ee]'(?:[^'\\]|\\[^]|'')*'?|'(?:[^']|'')*'?|"(?:[^"]|"")*"?|`(?:[^`]|``)*`?/,
  /(\$(?:[\p{L}_][\p{L}\p{N}_]*)?\$)[^]*?(?:\1|$)/u,
  /[\p{L}\p{N}_][\p{L}\p{N}_$]*|\S/u,
].map((part) => part.source).join("|"), "gu");

/** Returns the index after the comment that opens at `start`, or -1. @param {string} script @param {number} start */
function commentEnd(script, start) {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = start;
  for (let depth = 0, mark; (mark = marks.exec(script)); ) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return marks.lastIndex;
  }
  return -1;
}

/** Yields the words, quotations and signs that are outside comments. @param {string} script */
function* tokens(script) {
  const pattern = new RegExp(TOKEN);
  for (let found; (found = pattern.exec(script)); ) {
    const { 0: text, index: start } = found;
    if (text === "/*") {
      const end = commentEnd(script, start);
      // An unclosed comment counts as code, so that the node reports it.
      if (end < 0) yield { text: script.slice(start), start };
      pattern.lastIndex = end < 0 ? script.length : end;
    } else if (!text.startsWith("--")) {
      yield { text, start };
    }
  }
}

/** Returns the statements, without the comments around them. @param {Span} script @returns {Span[]} */
export function statements(script) {
  const found = [];
  let [from, to] = [-1, -1];
  for (const { text, start } of [...tokens(script.text), { text: ";", start: 0 }]) {
    if (text !== ";") {
      [from, to] = [from < 0 ? start : from, start + text.length];
    } else if (from >= 0) {
      found.push({ text: script.text.slice(from, to), start: script.start + from });
      from = -1;
    }
  }
  return found;
}

/** @param {string} statement */
export function words(statement) {
  return [...tokens(statement)].map(({ text }) => text);
}

/** Whether it only reads, and so can be cancelled or run again. @param {string} statement */
export function isQuery(statement) {
  return /^[(\s]*(SELECT|WITH|VALUES|SHOW|DESCRIBE|EXPLAIN|SUBSCRIBE)\b/i.test(statement);
}

const IDENTIFIER = /(?:[\p{L}_][\p{L}\p{N}_$]*|"(?:[^"]|"")+"|`[^`]+`)/u.source;
const NAME = `(?:${IDENTIFIER} \\. )?${IDENTIFIER}`;

/** Returns the name in `SELECT * FROM name`, as it is written. @param {string} statement */
export function wholeTable(statement) {
  return new RegExp(`^SELECT \\* FROM (${NAME})$`, "iu").exec(words(statement).join(" "))?.[1];
}

/** Returns the parts of a SUBSCRIBE statement, or nothing if it is not one. @param {string} statement */
export function subscription(statement) {
  const pattern = new RegExp(`^SUBSCRIBE (?:TO )?(${NAME})(?: AFTER '([^']*)')?$`, "iu");
  const found = pattern.exec(words(statement).join(" "));
  return found ? { name: found[1], position: found.at(2) } : undefined;
}
