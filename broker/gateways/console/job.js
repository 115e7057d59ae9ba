// One job: what it waits on, its charts, and the records that it left out.
/** @import { Child } from "./dom.js" */
/** @import { Job } from "./messages.js" */
/** @import { Located } from "./tail.js" */
import { call } from "./api.js";
import { html, patch } from "./dom.js";
import { bytes, count, time } from "./format.js";
import { JobCharts } from "./job-charts.js";
import { live } from "./live.js";
import { recordValue } from "./records.js";
import { Tail } from "./tail.js";
import {
  badge, button, facts, link, links, namedValues, note, problem, section, sentence, table, title,
} from "./widgets.js";

const LEFT_OUT_SHOWN = 10;

/** @param {Job} job @returns {Child[]} */
function summary(job) {
  const heading = job.waiting_on ? `Waiting on ${job.waiting_on}` : "Not running";
  return [
    html("section", { class: `card activity ${job.error ? "bad" : ""}`, "aria-label": "Activity" },
      html("strong", {}, heading), sentence(job.explanation),
      job.error && sentence(job.error), job.operation && sentence(job.operation)),
    facts([
      ["Reads", links("topics", [...new Set(job.input_topics)])],
      ["Writes", job.output_topic ? link("topics", job.output_topic) : "out of the cluster"],
      ["Watermark", time(job.watermark)],
      ["Held back by", job.held_back_by],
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
  const tail = new Tail(topic, LEFT_OUT_SHOWN);
  // A record that was retried has the headers of each time that it was left out. The last are the newest.
  const header = (/** @type {Located} */ record, /** @type {string} */ name) =>
    record.headers.findLast(([key]) => key === name)?.[1];
  return live(signal, async () => {
    if (!hasAny()) return [note("None.")];
    const { partitions } = await call("GetTopic", { name: topic }, signal);
    return [
      table(await tail.advance(partitions, signal), [
        ["Source", (record) => header(record, "logmill.source"), "narrow"],
        ["Reason", (record) => sentence(header(record, "logmill.reason") ?? "")],
        ["Record", recordValue],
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

/** @param {AbortSignal} signal @param {string} name */
export function jobPage(signal, name) {
  const charts = new JobCharts();
  const [status, refusal, below, more] = [html("span"), html("div"), html("div"), html("div")];
  const definition = html("pre", { class: "card" });
  /** @type {Job} */
  let job;
  const toggle = button("Pause", async () => {
    try {
      await call(job.status === "running" ? "PauseJob" : "ResumeJob", { name }, signal);
      patch(refusal, []);
    } catch (error) {
      patch(refusal, [problem(error)]);
    }
  });
  toggle.hidden = true;

  const overview = live(signal, async () => {
    job = await call("GetJob", { name }, signal);
    charts.add(job);
    patch(status, [badge(job.status)]);
    patch(toggle, [job.status === "running" ? "Pause" : "Resume"]);
    toggle.hidden = job.status === "finished";
    patch(definition, [job.definition]);
    patch(more, details(job));
    if (!below.firstChild) {
      const hasRejected = () => Boolean(job.records?.rejected || job.records?.errors);
      below.append(
        section("Definition", definition),
        section("Late records", leftOut(signal, `${name}.late`, () => Boolean(job.records?.late))),
        section("Rejected records", leftOut(signal, `${name}.rejected`, hasRejected)),
        more,
        section("History", history(signal, name)));
    }
    return [...summary(job), charts.draw()];
  }, 1000);
  return [title(name, status, toggle), refusal, overview, below];
}
