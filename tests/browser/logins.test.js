// The console on a node with TLS, users and ACLs.
/** @import { Browser, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { alert, follow, inConsole, launch, region, row, runSql } from "./browser.js";
import { TestNode } from "./node.js";

const PASSWORD = "blåbær: 七 seas";

/** @param {Page} page @param {string} user @param {string} password */
async function logIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

describe("the console with logins", () => {
  const node = new TestNode();
  /** @type {Browser} */
  let browser;

  before(async () => {
    browser = await launch();
    await node.start({ secure: true });
    node.sql(`CREATE TABLE orders (item STRING); INSERT INTO orders VALUES ('tea');
      CREATE TABLE salaries (amount INT); INSERT INTO salaries VALUES (987654);
      CREATE MATERIALIZED VIEW payroll AS SELECT sum(amount) AS total FROM salaries`);
    for (const user of ["alice", "bob"]) node.run(["user", "create", user], PASSWORD);
    node.run(["acl", "create", "--allow-principal", "alice", "--operation", "read", "--topic", "orders"]);
    node.run(["user", "create", "carol"], PASSWORD);
    for (const resource of ["--topic", "--job"]) {
      node.run(["acl", "create", "--allow-principal", "carol", "--operation", "describe", resource, "*"]);
    }
  });
  after(() => Promise.all([browser?.close(), node.stop()]));

  it("refuses a wrong password, and forgets a user who logs out", () => inConsole(browser, node.url, async (page) => {
    await page.getByRole("button", { name: "Log in" }).waitFor();
    assert.equal(await page.getByRole("alert").count(), 0);
    await logIn(page, "alice", "wrong");
    await page.getByRole("alert").filter({ hasText: "password is wrong" }).waitFor();
    assert.equal(await page.getByRole("navigation").count(), 0);
    await logIn(page, "alice", PASSWORD);
    await page.getByRole("banner").getByText("alice").waitFor();
    await follow(page, "SQL");
    await page.getByLabel("Statements").fill("SELECT 'private'");
    assert.equal(await page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length"), 0);
    await page.getByRole("button", { name: "Log out" }).click();
    await logIn(page, "bob", PASSWORD);
    assert.equal(await page.getByLabel("Statements").inputValue(), "");
    await follow(page, "Topics");
    await page.getByText("No topics to show").waitFor();

    node.run(["user", "delete", "bob"]);
    await page.getByRole("alert").filter({ hasText: "Not logged in" }).waitFor();
    await page.getByRole("button", { name: "Log in" }).waitFor();
  }, [401]));

  it("keeps the text when a login ends, for that user only", () => inConsole(browser, node.url, async (page) => {
    const editor = page.getByLabel("Statements");
    const endLogin = async () => {
      node.run(["user", "delete", "dave"]);
      await runSql(page, "SELECT 'unsaved work'");
      await alert(page, "Not logged in");
    };
    node.run(["user", "create", "dave"], PASSWORD);
    await logIn(page, "dave", PASSWORD);
    await follow(page, "SQL");
    await endLogin();
    assert.doesNotMatch(await page.content(), /unsaved work/);
    node.run(["user", "create", "dave"], PASSWORD);
    await logIn(page, "dave", PASSWORD);
    assert.equal(await editor.inputValue(), "SELECT 'unsaved work'");
    await endLogin();
    await logIn(page, "alice", PASSWORD);
    assert.equal(await editor.inputValue(), "");
  }, [401]));

  it("shows a user only what the ACLs allow", () => inConsole(browser, node.url, async (page) => {
    const refusal = (/** @type {string} */ name) =>
      page.getByRole("alert").filter({ hasText: new RegExp(`alice.* may not .*${name}`) }).waitFor();
    await logIn(page, "alice", PASSWORD);
    await page.getByText("No jobs to show").waitFor();
    await follow(page, "Topics");
    await row(page, "orders");
    assert.deepEqual(await page.locator("td:first-child").allInnerTexts(), ["orders"]);
    await follow(page, "orders");
    await row(page, '{"item":"tea"}');

    await follow(page, "SQL");
    await runSql(page, "SELECT item FROM orders; SELECT amount FROM salaries");
    await row(page, "tea");
    await refusal("salaries");
    assert.doesNotMatch(await page.content(), /987654/);
    await page.goto(`${node.url}/#/jobs/payroll`);
    await refusal("payroll");
    await page.goto(`${node.url}/#/topics/salaries`);
    await refusal("salaries");
  }, [401, 403]));

  it("lets a user who may only describe neither read nor pause", () => inConsole(browser, node.url, async (page) => {
    await logIn(page, "carol", PASSWORD);
    await follow(page, "payroll");
    await page.getByRole("button", { name: "Pause" }).click();
    await page.getByRole("alert").filter({ hasText: /Not allowed.*carol may not alter job payroll/ }).waitFor();
    assert.equal(JSON.parse(node.run(["job", "show", "payroll", "--output", "json"])).status, "running");
    await follow(page, "salaries");
    await region(page, "Records").getByText("carol may not read topic salaries").waitFor();
    await row(region(page, "Partitions"));
    assert.doesNotMatch(await page.content(), /987654/);
  }, [401, 403]));
});
