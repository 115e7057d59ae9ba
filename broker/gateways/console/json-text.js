// Reads JSON without turning its numbers into doubles, which would round a BIGINT and drop a DECIMAL's zeros.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},:]|[^\s"[\]{},:]+/g;

/** The JSON text of each of an object's values, in order. @param {string} object */
export function fieldTexts(object) {
  const texts = [];
  let [depth, start] = [0, -1];
  for (const { 0: token, index } of object.matchAll(TOKEN)) {
    if (depth === 1 && token === ":") start = index + 1;
    if (depth === 1 && start >= 0 && (token === "," || token === "}")) texts.push(object.slice(start, index).trim());
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
  }
  return texts;
}

/** @param {string} json */
export function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(depth, 0))}`;
  return (json.match(TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if ("{[,".includes(token)) return token + newLine();
    if ("}]".includes(token)) return newLine() + token;
    return token === ":" ? ": " : token;
  }).join("");
}

/** Returns a value as a person would write it, so a string has no quotes. @returns {string | null} */
export function plainText(json = "null") {
  return json === "null" || json.startsWith('"') ? JSON.parse(json) : json;
}
