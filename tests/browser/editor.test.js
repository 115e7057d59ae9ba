// The SQL editor: running scripts, errors and charts.
import assert from "node:assert/strict";
import { describe } from "node:test";
import { alert, follow, holdBack, row, runSql, sentStatements } from "./browser.js";
import { consoleSuite } from "./suite.js";

describe("the SQL editor", () => {
  const { node, test } = consoleSuite();
  const countOf = (/** @type {string} */ table) =>
    JSON.parse(node.run(["sql", `SELECT count(*) AS n FROM ${table}`, "--output", "json"])).n;

  test("runs an INSERT once for a double click, a held key or an impatient user", async (page) => {
    node.sql("CREATE TABLE once (n INT)");
    await follow(page, "SQL");
    const [sent, run] = [sentStatements(page), page.getByRole("button", { name: "Run" })];
    await page.getByLabel("Statements").fill("INSERT INTO once VALUES (1)");
    // The statement can end between the two clicks.
    await run.click();
    await page.getByText("Ended after").waitFor();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });

    await page.getByLabel("Statements").fill("INSERT INTO once VALUES (2), (2)");
    await page.keyboard.down("Control");
    await page.keyboard.down("Enter");
    await page.getByText("inserted 2 rows").waitFor();
    await page.getByText("Ended after").waitFor();
    await page.keyboard.down("Enter");
    await page.keyboard.up("Enter");
    await page.keyboard.up("Control");

    const release = await holdBack(page, "(3)");
    await runSql(page, "INSERT INTO once VALUES (3), (3), (3)");
    await page.keyboard.press("Control+Enter");
    release();
    await page.getByText("inserted 3 rows").waitFor();
    assert.equal(sent.length, 3);
    assert.equal(countOf("once"), 6);
  });

  test("goes on with a script on another page, and asks before the tab is left", async (page) => {
    node.sql("CREATE TABLE steps (n INT)");
    await follow(page, "SQL");
    const release = await holdBack(page, "(4)");
    await runSql(page, Array.from({ length: 30 }, (_, n) => `INSERT INTO steps VALUES (${n});`).join("\n"));
    await page.getByText("Running statement 5 of 30").waitFor();
    await follow(page, "Cluster");
    const asked = page.waitForEvent("dialog");
    await page.evaluate("setTimeout(() => location.reload())");
    assert.equal((await asked).type(), "beforeunload");
    await (await asked).dismiss();
    const last = page.waitForResponse((response) => response.request().postData()?.includes("(29)") ?? false);
    release();
    await last;
    await follow(page, "SQL");
    await page.getByText("Ended after").waitFor();
    assert.equal(await page.getByText("inserted 1 row").count(), 30);
    assert.equal(countOf("steps"), 30);
  });

  test("says where a script was stopped, and that the write may have happened", async (page) => {
    await follow(page, "SQL");
    await holdBack(page, "CREATE");
    await runSql(page, "SELECT 1; CREATE TABLE stopped (n INT); SELECT 3");
    await page.getByText("Running statement 2 of 3").waitFor();
    await page.getByRole("button", { name: "Stop" }).click();
    await page.getByText("Stopped at statement 2 of 3.").waitFor();
    await alert(page, "may have taken effect");
  });

  test("gives the editor's line for an error, and marks it", async (page) => {
    await follow(page, "SQL");
    const [editor, mark] = [page.getByLabel("Statements"), page.locator(".editor mark")];
    const marked = async () => Number(await mark.textContent());
    await runSql(page, `-- a comment; of one line\nSELECT 1;\n/* and of\ntwo */${"\n".repeat(30)}SELECT 2,\n  3 4`);
    await alert(page, "found 4 at line 35, column 5");
    assert.equal(await marked(), 35);
    const [frame, line] = [await editor.boundingBox(), await mark.boundingBox()];
    assert.ok(frame && line && line.y > frame.y && line.y + line.height < frame.y + frame.height, "it is in view");

    await runSql(page, "SELECT '😀'; SELECT 5 6");
    await alert(page, "found 6 at line 1, column 22");
    await runSql(page, "SELECT 1;\nSELECT\n  2 FROM");
    await alert(page, "EOF");
    assert.equal(await marked(), 3);
    await runSql(page, "SELECT 1;\n\nSELECT * FROM absent");
    await alert(page, "absent");
    assert.equal(await marked(), 3);

    await editor.fill("SELECT 1;\nSELECT 7 8");
    assert.equal(await mark.count(), 0);
    await page.keyboard.press("Shift+Home");
    await page.keyboard.press("Control+Enter");
    await alert(page, "found 8 at line 2, column 10");
  }, [400, 404]);

  test("splits a script only outside its strings and comments", async (page) => {
    const script = ["SELECT E'a\\';b'", "SELECT $x$;$$;$x$", "SELECT /* ; /* ; */ ; */ 'c;''d' a$b$", "SELECT $$;$$"];
    await page.route("**/Sql", (route) => route.fulfill({ body: "{}\n" }));
    await follow(page, "SQL");
    const sent = sentStatements(page);
    await runSql(page, `${script.join("; -- it's; so\n")};`);
    await page.getByText("Ended after").waitFor();
    assert.deepEqual(sent, script);
  });

  test("draws a result that has a time column as a chart", async (page) => {
    node.sql(`CREATE TABLE weather (at TIMESTAMP, city STRING, degrees DOUBLE, rain INT); INSERT INTO weather VALUES
      ('2024-01-01 14:00:00', 'Oslo', 30, 0), ('2024-01-01 10:00:00', 'Oslo', -10, 4),
      ('2024-01-01 11:00:00', 'Oslo', 10, 2), ('2024-01-01 12:00:00', 'Oslo', NULL, NULL),
      ('2024-01-01 12:00:00', '<b>Rome</b>', 20, 1)`);
    await follow(page, "SQL");
    await runSql(page, "SELECT city, rain FROM weather");
    await row(page, "Oslo", "4");
    assert.equal(await page.getByLabel("Chart").isVisible(), false);
    await runSql(page, "SELECT * FROM weather");
    await page.getByText("Ended after").waitFor();
    await page.getByLabel("Chart").check();
    const lines = () => page.locator("polyline").evaluateAll((all) => all.map((it) => it.getAttribute("points")));
    // Both axes run from 0 to 100, and the vertical one runs downwards.
    assert.deepEqual(await lines(), ["50,25", "0,100 25,50 100,0"]);
    await page.getByRole("figure", { name: "degrees by at" }).getByText("<b>Rome</b>").waitFor();
    await page.getByLabel("Value").selectOption("rain");
    await page.getByLabel("A line for each").selectOption("(one line)");
    assert.deepEqual(await lines(), ["0,0 25,50 50,75 100,100"]);
  });
});
