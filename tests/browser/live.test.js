// Live queries, and pages whose node hangs or restarts.
/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { describe } from "node:test";
import { alert, follow, row, runSql, sentStatements } from "./browser.js";
import { consoleSuite } from "./suite.js";

/** @param {Page} page @param {string} query */
async function runLive(page, query) {
  await follow(page, "SQL");
  await page.getByLabel("Live").check();
  await runSql(page, query);
}

/** @param {Page} page */
function cells(page) {
  return page.locator("td").allInnerTexts();
}

describe("live results", () => {
  const { node, test } = consoleSuite();
  /** @param {Page} page */
  async function restart(page) {
    await node.kill();
    await alert(page, "does not answer");
    await node.start({ secure: false });
  }

  test("applies a keyed table's upserts and deletes", async (page) => {
    node.sql("CREATE TABLE stock (id INT PRIMARY KEY, item STRING); INSERT INTO stock VALUES (10, 'tea'), (9, 'jam')");
    const sent = sentStatements(page);
    await runLive(page, "SELECT * FROM stock");
    await page.getByText("each change is shown").waitFor();
    assert.deepEqual(await cells(page), ["9", "jam", "10", "tea"]);
    node.sql("DELETE FROM stock WHERE id = 9; INSERT INTO stock VALUES (10, 'rye'), (11, 'oil')");
    await row(page, "10", "rye");
    await row(page, "11", "oil");
    await page.getByText("jam").waitFor({ state: "detached" });
    assert.deepEqual(await cells(page), ["10", "rye", "11", "oil"]);
    assert.deepEqual(sent, ["SELECT * FROM stock", "SUBSCRIBE stock"]);
    await page.getByLabel("Live").uncheck();
    await page.getByText("Stopped.").waitFor();
  });

  test("resumes from its position after a restart, with no gap or repeat", async (page) => {
    node.sql("CREATE TABLE ticks (n INT) WITH (partitions = 1); INSERT INTO ticks VALUES (1)");
    const sent = sentStatements(page);
    await follow(page, "SQL");
    await runSql(page, "SUBSCRIBE TO ticks");
    await row(page, "1");
    node.sql("INSERT INTO ticks VALUES (2)");
    await row(page, "2");
    await restart(page);
    node.sql("INSERT INTO ticks VALUES (3)");
    await row(page, "3");
    assert.deepEqual(await cells(page), ["3", "2", "1"]);
    assert.equal(await page.getByRole("alert").count(), 0);
    assert.ok(sent.length > 1);
    for (const statement of sent.slice(1)) assert.match(statement, /^SUBSCRIBE ticks AFTER '.+'$/);
  }, [0, 503]);

  test("takes a new snapshot in place of its rows, and drops one that was cut off", async (page) => {
    const columns = ["_op", "_position", "n"].map((name) => ({ name, sql_type: "STRING", is_key: false }));
    const connections = [
      [["reset"], ["snapshot", null, "old"], ["ready", "p1"]],
      [["reset"], ["snapshot", null, "cut off"]],
      [["reset"], ["snapshot", null, "new"], ["ready", "p2"]],
    ];
    await page.route("**/Sql", (route) => {
      const rows = (connections.shift() ?? []).map(([_op, _position = null, n = null]) =>
        JSON.stringify({ _op, _position, n }));
      return route.fulfill({ body: `${JSON.stringify({ columns, rows })}\n` });
    });
    const sent = sentStatements(page);
    await follow(page, "SQL");
    await runSql(page, "SUBSCRIBE v");
    await row(page, "new");
    assert.deepEqual(await cells(page), ["new"]);
    assert.deepEqual(sent.slice(0, 3), ["SUBSCRIBE v", "SUBSCRIBE v AFTER 'p1'", "SUBSCRIBE v"]);
  });

  test("keeps only the latest rows of a large table", async (page) => {
    node.produce("large", Array.from({ length: 1200 }, (_, n) => JSON.stringify({ n })));
    node.sql("CREATE TABLE large (n INT)");
    await runLive(page, "SELECT * FROM large");
    await page.getByText("The 1,000 rows that came last").waitFor();
    const shown = await cells(page);
    assert.deepEqual([shown.length, shown[0], shown.at(-1)], [1000, "1199", "200"]);
  });

  test("runs any other query again when its table changes, also after a restart", async (page) => {
    node.sql("CREATE TABLE sales (n INT); INSERT INTO sales VALUES (5)");
    await runLive(page, "SELECT sum(n) FROM Sales");
    await page.getByText("runs again when sales changes").waitFor();
    node.sql("INSERT INTO sales VALUES (6)");
    await row(page, "11");
    await restart(page);
    node.sql("INSERT INTO sales VALUES (7)");
    await row(page, "18");
    await follow(page, "Cluster");
    node.sql("INSERT INTO sales VALUES (8)");
    await follow(page, "SQL");
    await row(page, "26");
    await page.getByText("runs again when sales changes").waitFor();
    await runSql(page, "SHOW TABLES");
    await page.getByText("runs again every second").waitFor();
    node.sql("CREATE TABLE newcomer (n INT)");
    await row(page, "newcomer");
  }, [0, 503]);

  test("says that a node which hangs does not answer, and recovers with it", async (page) => {
    await follow(page, "Cluster");
    const healthy = page.getByText("healthy", { exact: true });
    await healthy.waitFor();
    await node.whileHanging(async () => {
      await alert(page, "does not answer");
      assert.deepEqual(await page.locator(".badge").allInnerTexts(), ["unknown", "unknown"]);
      await follow(page, "SQL");
      await runSql(page, "CREATE TABLE unsure (n INT)");
      await alert(page, /does not answer.*may have taken effect/);
      await follow(page, "Cluster");
    });
    await healthy.waitFor();
  });
});
