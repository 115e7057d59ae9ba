// One job: what it waits on, its charts, and the records that it left out.
/** @import { Child } from "./dom.js" */
/** @import { Job } from "./messages.js" */
/** @import { Located } from "./tail.js" */
import { call } from "./api.js";
import { html, patch } from "./dom.js";
import { bytes, count, time } from "./format.js";
import { JobCharts } from "./job-charts.js";
import { Dependents, live } from "./live.js";
import { recordField } from "./record-table.js";
import { Tail } from "./tail.js";
import {
  badge, commandButton, facts, link, links, namedValues, note, problem, section, sentence, table, title,
} from "./widgets.js";

const LEFT_OUT_SHOWN = 10;

/** @param {Job} job @returns {Child[]} */
function summary(job) {
  const heading = job.waiting_on ? `Waiting on ${job.waiting_on}` : "Not running";
  const outlook = job.catch_up_seconds === null ? "not at these rates" : `in ${count(job.catch_up_seconds)} s`;
  return [
    html("section", { class: `card activity ${job.error ? "bad" : ""}`, "aria-label": "Activity" },
      html("strong", {}, heading), sentence(job.explanation),
      job.error && sentence(job.error), job.operation && sentence(job.operation)),
    facts([
      ["Reads", links("topics", [...new Set(job.input_topics)])],
      ["Writes", job.output_topic ? link("topics", job.output_topic) : "out of the cluster"],
      ["Watermark", time(job.watermark)],
      ["Held back by", job.held_back_by],
      ["Rate", `${count(job.read_rate)} a second, while ${count(job.arrival_rate)} arrive`],
      ["Catches up", job.lag ? outlook : "it has"],
      ["Read", count(job.records?.read)],
      ["Written", count(job.records?.written)],
      ["Late", count(job.records?.late)],
      ["Rejected", count(job.records?.rejected)],
      ["Errors", count(job.records?.errors)],
    ]),
  ];
}

/** @param {Job} job @returns {Child[]} */
function details(job) {
  return [
    job.operators.length > 0 && section("Operators", table(job.operators, [
      ["Operator", (operator) => operator.name],
      ["Rows", (operator) => count(operator.rows), "number"],
      ["CPU, ms", (operator) => count(Math.round(operator.cpu_micros / 1000)), "number"],
      ["State", (operator) => bytes(operator.state_bytes), "number"],
    ])),
    section("Tasks", table(job.tasks, [
      ["Shard", (task) => task.shard],
      ["Read", (task) => count(task.read), "number"],
      ["Written", (task) => count(task.written), "number"],
      ["State", (task) => bytes(task.state_bytes), "number"],
    ], "It has no tasks.")),
    namedValues("Metrics", Object.entries(job.metrics).sort()),
    namedValues("Settings", job.settings.map(({ name, value }) => [name, value])),
  ];
}

/** @param {AbortSignal} signal @param {string} topic @param {() => boolean} hasAny */
function leftOut(signal, topic, hasAny) {
  const tail = new Tail(LEFT_OUT_SHOWN);
  // A record that was retried has the headers of each time that it was left out. The last are the newest.
  const header = (/** @type {Located} */ record, /** @type {string} */ name) =>
    record.headers.findLast(([key]) => key === name)?.[1]?.text;
  return live(signal, async () => {
    if (!hasAny()) return [note("None.")];
    const found = await call("GetTopic", { name: topic }, signal);
    return [
      table(await tail.advance(found, found.partitions, signal), [
        ["Source", (record) => header(record, "logmill.source"), "narrow"],
        ["Reason", (record) => sentence(header(record, "logmill.reason") ?? "")],
        ["Record", (record) => recordField(record.value)],
      ], "None are kept."),
      note("These are the newest of ", link("topics", topic), "."),
    ];
  });
}

/** @param {AbortSignal} signal @param {string} name */
function history(signal, name) {
  return live(signal, async () => [table((await call("GetJobHistory", { name }, signal)).events.reverse(), [
    ["Time", (event) => time(event.time), "narrow"],
    ["Author", (event) => event.author],
    ["Action", (event) => event.action],
  ], "Nothing is recorded.")], 5000);
}

/** The buttons that pause and resume a job. @param {AbortSignal} signal @param {string} name */
function jobControls(signal, name) {
  const refusal = html("div");
  let isRunning = false;
  let isSending = false;
  /** @param {"PauseJob" | "ResumeJob"} method @param {object} request */
  async function send(method, request) {
    if (isSending) return;
    isSending = true;
    try {
      await call(method, request, signal);
      patch(refusal, []);
      // The job may fail again at once. Nobody should skip that record before the page has shown it.
      skip.hidden = true;
    } catch (error) {
      patch(refusal, [problem(error)]);
    }
    isSending = false;
  }
  const toggle = commandButton("Pause", () => send(isRunning ? "PauseJob" : "ResumeJob", { name }));
  const skip = commandButton("Skip the record", () => send("ResumeJob", { name, skip: true }));

  /** @param {Job | null} job null if its state is not known */
  function update(job) {
    isRunning = job?.status === "running";
    patch(toggle, [isRunning ? "Pause" : job?.status === "failed" ? "Try again" : "Resume"]);
    toggle.hidden = !job || job.status === "finished";
    // The node suggests this flag only if one record is to blame.
    skip.hidden = job?.status !== "failed" || !job.explanation.includes(" --skip`");
    if (!job) patch(refusal, []);
  }
  update(null);
  return { buttons: html("div", { class: "actions" }, skip, toggle), refusal, update };
}

/** @param {AbortSignal} signal @param {string} name */
export function jobPage(signal, name) {
  const [status, more, definition] = [html("span"), html("div"), html("pre", { class: "card" })];
  const [controls, below] = [jobControls(signal, name), new Dependents(signal)];
  let charts = new JobCharts();
  /** @type {Job} */
  let job;
  const hasRejected = () => Boolean(job.records?.rejected || job.records?.errors);

  async function load() {
    job = await call("GetJob", { name }, signal);
    charts.add(job);
    controls.update(job);
    patch(status, [badge(job.status)]);
    patch(definition, [job.definition]);
    patch(more, details(job));
    below.show((shown) => [
      section("Definition", definition),
      section("Late records", leftOut(shown, `${name}.late`, () => Boolean(job.records?.late))),
      section("Rejected records", leftOut(shown, `${name}.rejected`, hasRejected)),
      more,
      section("History", history(shown, name)),
    ]);
    return [...summary(job), charts.draw()];
  }

  /** @param {boolean} isGone */
  function failed(isGone) {
    controls.update(null);
    patch(status, [!isGone && badge("unknown")]);
    if (!isGone) return;
    below.clear();
    charts = new JobCharts();
  }

  return [title(name, status, controls.buttons), controls.refusal, live(signal, load, 1000, failed), below.element];
}
