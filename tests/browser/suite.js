// What a file of tests shares: one browser, and one node without logins.
/** @import { Browser, Page } from "playwright-core" */
import { after, before, it } from "node:test";
import { inConsole, launch } from "./browser.js";
import { TestNode } from "./node.js";

/** Call it inside `describe`. Each test that it defines gets a tab of its own. */
export function consoleSuite() {
  const node = new TestNode();
  /** @type {Browser} */
  let browser;
  before(async () => {
    browser = await launch();
    await node.start({ secure: false });
  });
  after(() => Promise.all([browser?.close(), node.stop()]));
  /** @param {string} name @param {(page: Page) => Promise<void>} steps @param {number[]} [refusals] */
  const test = (name, steps, refusals) => it(name, () => inConsole(browser, node.url, steps, refusals));
  return { node, test };
}
