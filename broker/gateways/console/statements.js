// Splits a script as the command line does: at the semicolons outside its quotes and comments.

const PIECE = /--[^\n]*|\/\*[^]*?\*\/|'[^']*'?|"[^"]*"?|`[^`]*`?|\w+|[^]/g;

/** Each is without leading comments. @param {string} script */
export function statements(script) {
  const found = [""];
  for (const piece of script.match(PIECE) ?? []) {
    if (piece === ";") found.push("");
    else if (found.at(-1) || !/^(\s|--|\/\*)/.test(piece)) found[found.length - 1] += piece;
  }
  return found.filter(Boolean);
}

/** Whether it only reads, and so can be run again. @param {string} statement */
export function isQuery(statement) {
  return /^[(\s]*(SELECT|WITH|SHOW)\b/i.test(statement);
}
