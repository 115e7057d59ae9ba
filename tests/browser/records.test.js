// The record browser, the live tail, and a job's records and buttons.
/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe } from "node:test";
import { alert, follow, region, row } from "./browser.js";
import { consoleSuite } from "./suite.js";

/** @param {Page} page @param {string} label @param {string} text */
async function enter(page, label, text) {
  await page.getByLabel(label).fill(text);
  await page.keyboard.press("Enter");
}

/** @param {Page} page @param {string} value */
function markedRow(page, value) {
  return page.locator("tr[aria-current]").filter({ has: page.getByText(value, { exact: true }) });
}

describe("records and jobs", () => {
  const { node, test } = consoleSuite();
  /** @param {string} topic @param {object[]} records */
  const produceWhole = (topic, records) =>
    node.run(["produce", topic, "--meta"], records.map((record) => JSON.stringify(record)).join("\n"));
  /** @param {string} topic @param {string} file @param {string} schema @param {object} record */
  function produceEncoded(topic, file, schema, record) {
    writeFileSync(join(node.folder, file), schema);
    node.run(["schema", "register", `${topic}-value`, file]);
    node.run(["produce", topic, "--schema"], JSON.stringify(record));
    return node.run(["consume", topic]).trim();
  }

  test("shows Avro and Protobuf as consume prints them, also once rejected", async (page) => {
    const avro = JSON.stringify({ type: "record", name: "Order", fields: [{ name: "n", type: "int" }] });
    const printed = produceEncoded("avro", "order.avsc", avro, { n: 0 });
    assert.equal(printed, '{"n":0}');
    const proto = 'syntax = "proto3"; message Visit { string city = 1; }';
    const printedProto = produceEncoded("proto", "visit.proto", proto, { city: "Oslo" });
    await follow(page, "Topics", "avro");
    await row(page, printed);
    await follow(page, "Topics", "proto");
    await page.getByLabel("Live tail").check();
    await row(page, printedProto);
    node.sql(`CREATE TABLE avro (n INT) WITH (format = 'avro-confluent');
      CREATE MATERIALIZED VIEW shares AS SELECT 10 / n AS share FROM avro`);
    await follow(page, "Jobs", "shares");
    await row(region(page, "Rejected records"), printed);
  }, [404]);

  test("shows binary keys, values and headers in hex", async (page) => {
    const base64 = (/** @type {number[]} */ ...bytes) => Buffer.from(bytes).toString("base64");
    produceWhole("binary", [
      { key_base64: base64(1, 2), value_base64: base64(0xff, 0xfe), headers_base64: { trace: base64(0x80) } },
      { value_base64: base64(0, 0, 0, 3, 0xe7, 2) },
      { value: "\u001b[1mloud" },
      { value: `a${"é".repeat(3000)}` },
    ]);
    await follow(page, "Topics", "binary");
    await row(page, "01 02 Binary, in hex.", "ff fe Binary, in hex.", "trace: 80 (hex)");
    await page.getByRole("cell", { name: /^00 00 00 03 e7 02 .*its schema, 999, is not in the registry/ }).waitFor();
    await row(page, "␛[1mloud");
    await page.getByRole("cell", { name: /^aé{2047} Cut short/ }).waitFor();
  });

  test("goes to an offset, and has that record in view and marked", async (page) => {
    node.produce("long", Array.from({ length: 5000 }, (_, index) => `value ${index}`));
    await follow(page, "Topics", "long");
    await enter(page, "From offset", "4000");
    const box = await markedRow(page, "value 4000").boundingBox();
    assert.ok(box && box.y > 0 && box.y + box.height < (page.viewportSize()?.height ?? 0));
    await enter(page, "From offset", "6000");
    await page.getByText("No record has offset 6000. The partition ends at 5000.").waitFor();
    await page.getByRole("button", { name: "Older" }).click();
    await row(page, "value 4999");
    assert.equal(await page.locator("tr[aria-current]").count(), 0);
  });

  test("finds a record by time, in all partitions or in one", async (page) => {
    node.run(["topic", "create", "timed", "--partitions", "2"]);
    const now = Math.floor(Date.now() / 1000) * 1000;
    const hoursAgo = (/** @type {number} */ hours) => now - hours * 3_600_000;
    produceWhole("timed", [8, 7, 6, 5, 3, 1].map((hours, index) =>
      ({ partition: index % 2, timestamp: hoursAgo(hours), value: `${hours} hours ago` })));
    await follow(page, "Topics", "timed");
    await enter(page, "From time", new Date(hoursAgo(7)).toISOString().slice(0, 19).replace("T", " "));
    await markedRow(page, "7 hours ago").waitFor();
    await page.getByRole("combobox").selectOption("0");
    await markedRow(page, "6 hours ago").waitFor();
    await enter(page, "From time", "-4h");
    await markedRow(page, "3 hours ago").waitFor();
    await enter(page, "From time", "-1m");
    await page.getByText(/No record is from .* or later/).waitFor();
    await enter(page, "From time", "2024-02-30");
    await alert(page, "not a time");
  });

  test("tails a topic that gains partitions, or is created anew", async (page) => {
    const values = () => region(page, "Records").locator("td:nth-child(5)").allInnerTexts();
    node.produce("reborn", ["old 1", "old 2"]);
    await follow(page, "Topics", "reborn");
    await page.getByLabel("Live tail").check();
    await row(page, "old 2");
    node.run(["topic", "alter", "reborn", "--partitions", "2"]);
    node.produce("reborn", ["wider"], "--partition", "1");
    await row(page, "1", "wider");
    await page.getByRole("option", { name: "1" }).waitFor({ state: "attached" });

    node.run(["topic", "delete", "reborn"]);
    node.produce("reborn", ["new"]);
    await row(page, "new");
    assert.deepEqual(await values(), ["new"]);

    node.run(["topic", "delete", "reborn"]);
    await region(page, "Records").waitFor({ state: "detached" });
    await alert(page, "Not found");
    node.produce("reborn", ["newer"]);
    await row(page, "newer");
    node.produce("reborn", ["newest"]);
    await row(page, "newest");
    assert.deepEqual(await values(), ["newest", "newer"]);
  }, [404]);

  test("skips the record that a job failed at, and clears the page of a deleted job", async (page) => {
    const create = "CREATE MATERIALIZED VIEW strict WITH (on_error = 'fail') AS SELECT 10 / n AS share FROM parts";
    node.produce("parts", ['{"n":0}', '{"n":5}']);
    node.sql(`CREATE TABLE parts (n INT); ${create}`);
    await follow(page, "strict");
    await page.getByText("failed", { exact: true }).waitFor();
    await page.getByRole("button", { name: "Skip the record" }).dblclick();
    await row(region(page, "Rejected records"), '{"n":0}');
    await page.getByText("running", { exact: true }).waitFor();
    assert.equal(await page.getByRole("alert").count(), 0);
    assert.deepEqual(await page.getByRole("button").allInnerTexts(), ["Pause"]);
    node.run(["job", "wait", "strict"]);
    assert.equal(node.run(["consume", "strict"]).trim(), '{"share":2}');

    node.sql("DROP MATERIALIZED VIEW strict");
    await region(page, "Definition").waitFor({ state: "detached" });
    await alert(page, /Not found.*strict/);
    assert.equal(await page.locator("main :is(button:visible, .badge, section, figure)").count(), 0);
    node.sql(create);
    await region(page, "Definition").getByText("on_error").waitFor();
  }, [404]);
});
