// Finds out who is there, and shows the page that the address names.
import { ApiError, call, forgetLogin, hasLogin, session } from "./api.js";
import { clusterPage } from "./cluster.js";
import { html } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { lineagePage } from "./lineage.js";
import { loginPage } from "./login.js";
import { schemaPage, schemasPage } from "./schemas.js";
import { forgetEditor, isWriting, keepEditorFor, sqlPage, stopEditor } from "./sql.js";
import { topicPage, topicsPage } from "./topics.js";
import { button, note, problem, title } from "./widgets.js";

/** @typedef {(signal: AbortSignal, ...names: string[]) => Node[]} Page The signal comes when the page is left. */

/** For each part of the console, its own page and that of one of its items. @type {Map<string, Page[]>} */
const PAGES = new Map(Object.entries({
  jobs: [jobsPage, jobPage],
  topics: [topicsPage, topicPage],
  groups: [groupsPage, groupPage],
  schemas: [schemasPage, schemaPage],
  lineage: [lineagePage, lineagePage],
  sql: [sqlPage],
  cluster: [clusterPage],
}));

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [main, navigation, account] = [byId("page"), byId("pages"), byId("account")];
let shown = new AbortController();

/** @param {Page} page @param {string[]} names */
function show(page, ...names) {
  shown.abort();
  shown = new AbortController();
  main.replaceChildren(...page(shown.signal, ...names));
  document.title = [main.querySelector("h1")?.textContent, "Logmill"].filter(Boolean).join(" · ");
  const first = main.querySelector("[autofocus]");
  (first instanceof HTMLElement ? first : main).focus();
  scrollTo(0, 0);
}

function addressParts() {
  try {
    return location.hash.split("/").slice(1).filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

function followAddress() {
  if (navigation.hidden) return;
  const [part = "jobs", ...names] = addressParts();
  for (const link of navigation.querySelectorAll("a")) link.ariaCurrent = link.hash === `#/${part}` ? "page" : null;
  const missing = () => [title("No such page"), note("Choose one above.")];
  show(PAGES.get(part)?.[Math.min(names.length, 1)] ?? missing, ...names);
}

/** @param {string | null} user */
function enter(user) {
  keepEditorFor(user);
  navigation.hidden = false;
  account.replaceChildren(html("span", { class: "note" }, user));
  // A user who came with a certificate has nothing to log out of.
  if (hasLogin()) account.append(button("Log out", logOut));
  followAddress();
}

function logOut() {
  if (isWriting() && !confirm("A script is still running. Stop it and log out?")) return;
  forgetEditor();
  askForLogin();
}

/** @param {unknown} [reason] why the login has ended, if the user did not end it */
function askForLogin(reason) {
  forgetLogin();
  stopEditor();
  navigation.hidden = true;
  account.replaceChildren();
  show(() => loginPage(enter, reason));
}

async function start() {
  try {
    enter((await call("WhoAmI", {})).user);
  } catch (error) {
    // Nothing has gone wrong yet, so the form comes without a reason.
    if (error instanceof ApiError && error.status === 401) askForLogin();
    else show(() => [problem(error), button("Try again", start)]);
  }
}

addEventListener("hashchange", followAddress);
addEventListener("beforeunload", (event) => isWriting() && event.preventDefault());
session.addEventListener("lost", (event) => askForLogin(/** @type {CustomEvent} */ (event).detail));
start();
