// The registry's subjects, and the versions of one.
import { call } from "./api.js";
import { html } from "./dom.js";
import { indented } from "./json-text.js";
import { live } from "./live.js";
import { facts, link, route, section, table, title } from "./widgets.js";

/** @param {AbortSignal} signal */
export function schemasPage(signal) {
  return [title("Schemas"), live(signal, async () => [table((await call("ListSubjects", {}, signal)).subjects, [
    ["Subject", (subject) => link("schemas", subject.name)],
    ["Kind", (subject) => subject.kind],
    ["Compatibility", (subject) => subject.compatibility],
    ["Versions", (subject) => subject.versions.length, "number"],
    ["Latest id", (subject) => subject.latest_id, "number"],
  ], "No schemas to show.")])];
}

/** @param {AbortSignal} signal @param {string} subject @param {string} version 0 is the latest */
export function schemaPage(signal, subject, version = "0") {
  return [title(subject), live(signal, async () => {
    const schema = await call("GetSchema", { subject, version: Number(version) }, signal);
    const listed = (await call("ListSubjects", {}, signal)).subjects.find(({ name }) => name === subject);
    const versions = (listed?.versions ?? []).map((it) =>
      it === schema.version ? html("strong", {}, it) : html("a", { href: route("schemas", subject, it) }, it));
    const text = schema.kind === "PROTOBUF" ? schema.text : indented(schema.text);
    return [
      facts([
        ["Version", html("span", { class: "list" }, ...versions)],
        ["Id", schema.id],
        ["Kind", schema.kind],
        ["Compatibility", listed?.compatibility],
      ]),
      section("Schema", html("pre", { class: "card" }, text)),
      schema.references.length > 0 && section("References", table(schema.references, [
        ["Name", (it) => it.name],
        ["Subject", (it) => html("a", { href: route("schemas", it.subject, it.version) }, it.subject)],
        ["Version", (it) => it.version, "number"],
      ])),
    ];
  }, null)];
}
