// A job's charts. The node keeps no history, so they begin when the page is opened.
/** @import { Job } from "./messages.js" */
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { bytes, count } from "./format.js";

const KEPT_SECONDS = 300;

export class JobCharts {
  /** @type {{at: number, job: Pick<Job, "records" | "lag" | "state_bytes">}[]} */
  #samples = [];

  /** @param {Job} job */
  add({ records, lag, state_bytes }) {
    const at = performance.now() / 1000;
    this.#samples = this.#samples.filter((sample) => sample.at > at - KEPT_SECONDS);
    this.#samples.push({ at, job: { records, lag, state_bytes } });
  }

  /** @param {"read" | "written" | "late" | "rejected"} name */
  #rate(name) {
    const values = this.#samples.slice(1).map(({ at, job }, index) => {
      const before = this.#samples[index];
      // A restore can take the counts back.
      return Math.max(0, (job.records?.[name] ?? 0) - (before.job.records?.[name] ?? 0)) / (at - before.at);
    });
    return { name, values };
  }

  draw() {
    const [times, jobs] = [this.#samples.map(({ at }) => at), this.#samples.map(({ job }) => job)];
    return html("div", { class: "charts" },
      chart("Records a second", times.slice(1), [this.#rate("read"), this.#rate("written")], count),
      chart("Left out a second", times.slice(1), [this.#rate("late"), this.#rate("rejected")], count),
      chart("Lag", times, [{ name: "records", values: jobs.map((job) => job.lag) }], count),
      chart("State", times, [{ name: "", values: jobs.map((job) => job.state_bytes) }], bytes, 1024));
  }
}
