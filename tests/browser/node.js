// A throwaway `logmill serve`, and commands run against it.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const LOGMILL = process.env.LOGMILL ?? "logmill";
/** The caller's own server and login must not leak in. */
const ENVIRONMENT = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("LOGMILL_")));

/** @param {import("node:net").Server} server */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

export class TestNode {
  folder = mkdtempSync(join(tmpdir(), "logmill-console-"));
  url = "";
  /** @type {string[]} */
  #clientFlags = [];
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** After `kill`, it starts again with the same data and address. @param {{secure: boolean}} options */
  async start({ secure }) {
    const tls = (/** @type {string} */ name) =>
      secure ? ["--tls-ca", "ca.pem", "--tls-cert", `${name}.pem`, "--tls-key", `${name}-key.pem`] : [];
    if (secure && !this.url) this.run(["certs", "--dir", "."]);
    const own = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const flags = ["--listen", own, "--kafka-listen", "127.0.0.1:0", "--shards", "2", ...tls("node")];
    const child = spawn(LOGMILL, ["serve", ...flags], { cwd: this.folder, env: ENVIRONMENT });
    this.#process = child;
    /** @type {string} */
    const address = await new Promise((resolve, reject) => {
      let log = "";
      child.stderr.on("data", (text) => {
        const ready = /ready on (\S+) after/.exec((log += text));
        if (ready?.[1]) resolve(ready[1]);
      });
      child.on("error", reject).on("close", () => reject(new Error(`the node stopped:\n${log}`)));
    });
    this.url = `${secure ? "https" : "http"}://${address}`;
    this.#clientFlags = ["--server", address, ...tls("admin")];
  }

  /** As the administrator. @param {string[]} command @param {string} input */
  run(command, input = "") {
    const options = { cwd: this.folder, env: ENVIRONMENT, input, timeout: 60_000 };
    return execFileSync(LOGMILL, [...this.#clientFlags, ...command], { ...options, stdio: "pipe" }).toString();
  }

  /** @param {string} script */
  sql(script) {
    return this.run(["sql", script]);
  }

  /** @param {string} topic @param {string[]} values @param {string[]} flags */
  produce(topic, values, ...flags) {
    this.run(["produce", topic, "--format", "lines", ...flags], values.join("\n"));
  }

  /** Runs the steps while the node hangs, with its connections open. @param {() => Promise<void>} steps */
  async whileHanging(steps) {
    this.#process?.kill("SIGSTOP");
    try {
      await steps();
    } finally {
      this.#process?.kill("SIGCONT");
    }
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async stop() {
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
