// All jobs, as a graph and as a table.
import { call } from "./api.js";
import { bytes, count } from "./format.js";
import { graph } from "./graph.js";
import { live } from "./live.js";
import { badge, link, section, table, title } from "./widgets.js";

/** @param {AbortSignal} signal */
export function jobsPage(signal) {
  return [title("Jobs"), live(signal, async () => {
    const { jobs } = await call("ListJobs", {}, signal);
    return [
      table(jobs, [
        ["Job", (job) => link("jobs", job.name)],
        ["Status", (job) => badge(job.status)],
        ["Waiting on", (job) => job.waiting_on],
        ["Lag", (job) => count(job.lag), "number"],
        ["Read", (job) => count(job.records?.read), "number"],
        ["Written", (job) => count(job.records?.written), "number"],
        ["Late", (job) => count(job.records?.late), "number"],
        ["Rejected", (job) => count(job.records?.rejected), "number"],
        ["State", (job) => bytes(job.state_bytes), "number"],
      ], "No jobs to show. CREATE MATERIALIZED VIEW, on the SQL page, starts one."),
      jobs.length > 0 && section("Graph", graph(jobs)),
    ];
  })];
}
