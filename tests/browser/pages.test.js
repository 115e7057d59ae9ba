// Every page, on a node without logins.
/** @import { Browser, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { follow, inConsole, inTab, launch, OTHER_HOST, region, row, runSql } from "./browser.js";
import { listen, TestNode } from "./node.js";

const MARKUP = '<img src="/x" onerror="window.ran = 1"><script>window.ran = 1</script><b>bold</b>';

describe("the console", () => {
  const node = new TestNode();
  /** @type {Browser} */
  let browser;
  /** @param {string} name @param {(page: Page) => Promise<void>} steps @param {number[]} [refusals] */
  const test = (name, steps, refusals) => it(name, () => inConsole(browser, node.url, steps, refusals));
  /** @param {string} clock */
  const event = (clock) => JSON.stringify({ n: 1, at: `2024-01-01T${clock}:00Z` });

  before(async () => {
    browser = await launch();
    await node.start({ secure: false });
    node.sql(`CREATE TABLE events (n INT, at TIMESTAMP, WATERMARK FOR at AS at);
      CREATE MATERIALIZED VIEW sums AS SELECT window_start, sum(n) AS total
        FROM TUMBLE(events, at, INTERVAL '1' MINUTE) GROUP BY window_start;
      CREATE SINK archive FROM sums WITH (connector = 'filesystem', url = 'file://${node.folder}/archive')`);
    node.produce("events", [event("10:00"), event("10:05"), event("09:00"), MARKUP]);
  });
  after(() => Promise.all([browser?.close(), node.stop()]));

  test("shows the cluster, by keyboard alone", async (page) => {
    await page.getByRole("heading", { name: "Jobs" }).waitFor();
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Enter");
    await row(region(page, "Nodes"), "1", "up", new URL(node.url).host);
    assert.equal(await region(page, "Shards").getByRole("row").count(), 3);
    await page.getByText("healthy", { exact: true }).waitFor();
  });

  test("draws the lineage of a column from its table to a sink", async (page) => {
    node.sql("ALTER TABLE events ALTER COLUMN n SET (labels = 'money')");
    await follow(page, "Lineage", "materialized view sums");
    await row(region(page, "Columns"), "sums.total", "archive.total", "money");
    await follow(page, "sums.total");
    await page.getByRole("heading", { name: "Lineage of sums.total" }).waitFor();
    await page.getByRole("link", { name: "events.n" }).waitFor();
    assert.deepEqual(await page.locator(".edge title").allTextContents(),
      ["events.n → sums.total", "sums.total → archive.total"]);
  });

  test("pages through a topic's records", async (page) => {
    node.produce("numbers", Array.from({ length: 120 }, (_, index) => `value ${index}`));
    await follow(page, "Topics");
    await row(page, "events");
    await page.getByLabel("Filter").fill("numb");
    assert.deepEqual(await page.locator("td:first-child").allInnerTexts(), ["numbers"]);
    await follow(page, "numbers");
    await row(page, "119", "value 119");
    await page.getByRole("button", { name: "Older" }).click();
    await row(page, "20", "value 20");
    await page.getByRole("button", { name: "Newer" }).click();
    await row(page, "70", "value 70");
    await page.getByLabel("From offset").fill("3");
    await page.keyboard.press("Enter");
    await row(page, "3", "value 3");
  });

  test("tails every partition, and markup stays text", async (page) => {
    node.run(["topic", "create", "feed", "--partitions", "3"]);
    node.produce("feed", ["first"]);
    await follow(page, "Topics", "feed");
    await page.getByLabel("Live tail").check();
    await row(page, "first");
    node.run(["produce", "feed", "--meta"],
      JSON.stringify({ partition: 2, key: MARKUP, value: MARKUP, headers: { [MARKUP]: MARKUP } }));
    await row(page, "2", MARKUP, `${MARKUP}: ${MARKUP}`);
    node.produce("feed", ["second"], "--partition", "0");
    await row(page, "second");
    const values = await region(page, "Records").locator("td:nth-child(5)").allInnerTexts();
    assert.deepEqual(values, ["second", MARKUP, "first"]);
    assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
    assert.equal(await page.evaluate("window.ran"), undefined);
  });

  test("shows a group's lag", async (page) => {
    node.produce("queue", ["a", "b", "c", "d", "e", "f", "g"]);
    node.run(["group", "reset", "billing", "--topic", "queue", "--to", "2"]);
    await follow(page, "Groups", "billing");
    await row(region(page, "Partitions"), "queue", "2", "7", "5");
  });

  test("shows each version of a schema, and a name of markup as text", async (page) => {
    const subject = "<b>a/b</b>";
    for (const fields of [[], [{ name: "city", type: "string", default: "" }]]) {
      writeFileSync(join(node.folder, "order.avsc"), JSON.stringify({ type: "record", name: "Order", fields }));
      node.run(["schema", "register", subject, "order.avsc"]);
    }
    await follow(page, "Schemas", subject);
    await region(page, "Schema").getByText('"name": "city"').waitFor();
    await follow(page, "1");
    await region(page, "Schema").filter({ hasText: '"name": "Order"', hasNotText: "city" }).waitFor();
    assert.equal(await page.getByRole("heading", { level: 1 }).innerText(), subject);
  });

  test("draws the way from a topic through a job to a sink", async (page) => {
    const graph = region(page, "Graph");
    await graph.waitFor();
    const edges = ["job sums → topic sums", "topic events → job sums", "topic sums → job archive"];
    assert.deepEqual((await graph.locator(".edge").allTextContents()).sort(), edges);
    const names = ["topic events", "job sums", "topic sums", "sink archive"];
    const boxes = await Promise.all(names.map((name) => graph.getByLabel(name).boundingBox()));
    const sides = boxes.flatMap((box) => (box ? [box.x, box.x + box.width] : assert.fail("a box is not drawn")));
    assert.deepEqual(sides, [...sides].sort((a, b) => a - b));
    await graph.getByLabel("sink archive").click();
    await region(page, "Definition").getByText("CREATE SINK archive").waitFor();
  });

  test("says what a job waits on, and why it left records out", async (page) => {
    await follow(page, "sums");
    await region(page, "Activity").getByText("Waiting on watermark").waitFor();
    await region(page, "Definition").getByText("FROM TUMBLE(events").waitFor();
    const reason = JSON.parse(node.run(["consume", "sums.late", "--meta"])).headers["logmill.reason"];
    await row(region(page, "Late records"), "events/0/2", reason.replaceAll("`", ""), event("09:00"));
    await row(region(page, "Rejected records"), "events/0/3", "it is not a JSON object", MARKUP);
    await row(region(page, "History"));
  });

  test("pauses a job, and charts its lag and its rate", async (page) => {
    await follow(page, "sums");
    await page.getByRole("button", { name: "Pause" }).click();
    await page.getByText("paused", { exact: true }).waitFor();
    node.produce("events", [event("10:06"), event("10:07"), event("10:08")]);
    const lag = page.getByRole("figure", { name: "Lag" });
    await lag.getByText("3 records").waitFor();
    assert.ok(((await lag.locator("polyline").boundingBox())?.height ?? 0) > 20, "the line rises");
    // The button has kept the focus through the refreshes.
    await page.keyboard.press("Enter");
    await lag.getByText("0 records").waitFor();
    const read = page.getByRole("figure", { name: "Records a second" }).locator("polyline").first();
    const heights = (await read.getAttribute("points"))?.split(" ").map((point) => point.split(",")[1]);
    assert.ok(new Set(heights).size > 1, "the records that were read show in the rate");
  });

  test("runs a script, rounds no number, and keeps a query live until it is stopped", async (page) => {
    await follow(page, "SQL");
    await page.getByLabel("Live").check();
    await runSql(page, `CREATE TABLE big (n BIGINT, price DECIMAL(9,2), note STRING, list ARRAY<BIGINT>); -- it's; odd
      INSERT INTO big VALUES (9007199254740993, 1.50, '<b>a;",}</b>', [9223372036854775807, 1]);
      SELECT * FROM big`);
    await row(page, "9007199254740993", "1.50", '<b>a;",}</b>', "[9223372036854775807,1]");
    node.sql("INSERT INTO big (n) VALUES (42)");
    await row(page, "42", "null");
    await page.getByRole("button", { name: "Stop" }).click();
    await page.getByText("Stopped.").waitFor();
    await page.getByText("2 rows").waitFor();
  });

  test("cuts a long result short, and shows errors", async (page) => {
    node.produce("many", Array.from({ length: 1500 }, (_, n) => JSON.stringify({ n })));
    await follow(page, "SQL");
    await runSql(page, "CREATE TABLE many (n INT); SELECT n FROM many");
    await page.getByText("The first 1,000 rows").waitFor();
    assert.equal(await page.locator("tbody tr").count(), 1000);
    await runSql(page, "SELECT absent FROM many; CREATE TABLE unreached (n INT)");
    await page.getByRole("alert").filter({ hasText: "absent" }).waitFor();
    await page.getByText("Ended after").waitFor();
    assert.doesNotMatch(node.sql("SHOW TABLES"), /unreached/);
    await page.goto(`${node.url}/#/topics/nowhere`);
    await page.getByRole("alert").filter({ hasText: /Not found.*nowhere/ }).waitFor();
  }, [400, 404]);

  it("cannot be driven from another origin", (context) => inTab(browser, async (page) => {
    const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<p>Elsewhere"));
    context.after(() => site.close());
    const api = `${node.url}/console/api/Sql`;
    /** @param {string} url @param {string} table @param {RequestMode} mode */
    const create = (url, table, mode) => page.evaluate(async ({ url, table, mode }) => {
      // Without CORS the browser drops this header, and sends plain text with no preflight.
      const headers = { "Content-Type": "application/json" };
      const body = JSON.stringify({ statement: `CREATE TABLE ${table} (n INT)` });
      const response = await fetch(url, { method: "POST", mode, headers, body }).catch(() => null);
      await response?.text();
      return response?.status;
    }, { url, table, mode });

    await page.goto(`http://127.0.0.1:${await listen(site)}`);
    assert.equal(await create(api, "foreign_json", "cors"), undefined);
    await create(api, "foreign_text", "no-cors");
    // In a frame, the console's own buttons could be put under a visitor's click.
    const blocked = page.waitForEvent("console", (message) => message.text().includes("frame-ancestors"));
    await Promise.all([blocked, page.setContent(`<iframe src="${node.url}"></iframe>`)]);
    assert.equal(await page.frameLocator("iframe").getByRole("navigation").count(), 0);
    await page.setContent(`<form method="post" action="${api}" enctype="text/plain"><button>Send</button>
      <input name='{"statement": "CREATE TABLE foreign_form (n INT)", "author": "' value='"}'></form>`);
    const [refusal] = await Promise.all([page.waitForResponse(api), page.getByRole("button").click()]);
    assert.equal(refusal.status(), 403);

    // A site whose name is made to lead to loopback is of the same origin as its own requests.
    await page.goto(`http://${OTHER_HOST}:${new URL(node.url).port}/healthz`);
    assert.equal(await create("/console/api/Sql", "foreign_name", "cors"), 403);

    await page.goto(node.url);
    assert.equal(await create(api, "own_table", "cors"), 200);
    const topics = node.run(["topic", "list"]);
    assert.match(topics, /own_table/);
    assert.doesNotMatch(topics, /foreign/);
  }));
});
