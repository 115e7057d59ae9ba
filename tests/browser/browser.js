// Chromium, and tabs that are watched for anything that a page should never do.
/** @import { Browser, Locator, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

/** A name that leads to loopback, as another site's can. No other name is resolved. */
export const OTHER_HOST = "elsewhere.test";

export function launch() {
  const rules = `--host-resolver-rules=MAP ${OTHER_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`;
  return chromium.launch({ executablePath: process.env.CHROMIUM, args: [rules, "--disable-gpu", "--no-proxy-server"] });
}

/** @param {Browser} browser @param {(page: Page) => Promise<void>} steps */
export async function inTab(browser, steps) {
  // The certificate is of the test's own authority.
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.setDefaultTimeout(20_000);
  try {
    await steps(page);
  } catch (error) {
    console.error(`The page had:\n${await page.locator("body").innerText()}`);
    throw error;
  } finally {
    await page.close();
  }
}

/**
 * Fails on an exception, a CSP violation or any other error in Chromium's console, and on a request to another origin.
 * @param {Browser} browser @param {string} url @param {(page: Page) => Promise<void>} steps
 * @param {number[]} refusals the HTTP statuses that the steps provoke, which Chromium logs as errors.
 * A lost connection has the status 0.
 */
export function inConsole(browser, url, steps, refusals = []) {
  return inTab(browser, async (page) => {
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("request", (request) => request.url().startsWith(`${url}/`) || faults.push(request.url()));
    page.on("console", (message) => {
      const failure = /^Failed to load resource: (?:net::|.* status of (\d+))/.exec(message.text());
      const status = failure ? Number(failure[1] ?? 0) : NaN;
      if (message.type() === "error" && !refusals.includes(status)) faults.push(message.text());
    });
    const response = await page.goto(url);
    assert.match(response?.headers()["content-security-policy"] ?? "", /default-src 'self'/);
    await steps(page);
    assert.deepEqual(faults, []);
  });
}

/** Follows links, by their names. @param {Page} page @param {string[]} names */
export async function follow(page, ...names) {
  for (const name of names) await page.getByRole("link", { name, exact: true }).first().click();
}

/** @param {Page} page @param {string} name */
export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/** Waits for a row that has each of the texts as a whole cell. @param {Page | Locator} scope @param {string[]} cells */
export function row(scope, ...cells) {
  const page = "page" in scope ? scope.page() : scope;
  const has = (/** @type {string} */ name) => ({ has: page.getByRole("cell", { name, exact: true }) });
  return cells.reduce((rows, name) => rows.filter(has(name)), scope.getByRole("row")).first().waitFor();
}

/** @param {Page} page @param {string} script */
export async function runSql(page, script) {
  await page.getByLabel("Statements").fill(script);
  await page.keyboard.press("Control+Enter");
}

/** Waits for an error message. @param {Page} page @param {string | RegExp} text */
export function alert(page, text) {
  return page.getByRole("alert").filter({ hasText: text }).first().waitFor();
}

/**
 * Collects the statements that the page sends from now on.
 * @param {Page} page @returns {string[]}
 */
export function sentStatements(page) {
  /** @type {string[]} */
  const sent = [];
  page.on("request", (request) => request.url().endsWith("/Sql") && sent.push(request.postDataJSON().statement));
  return sent;
}

/**
 * Keeps the statements that have this text from reaching the node, until the returned function is called.
 * @param {Page} page @param {string} text
 */
export async function holdBack(page, text) {
  let release = () => {};
  const released = new Promise((resolve) => (release = () => resolve(null)));
  await page.route("**/Sql", async (route) => {
    if (route.request().postData()?.includes(text)) await released;
    await route.continue();
  });
  return release;
}
