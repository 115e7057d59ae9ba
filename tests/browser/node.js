// A throwaway `logmill serve`, and commands run against it.
import { execFileSync, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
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

/** Free for both TCP and UDP. @returns {Promise<string>} */
async function freeAddress() {
  const [tcp, udp] = [createServer(), createSocket("udp4")];
  const port = await listen(tcp);
  const free = await once(udp.bind(port, "127.0.0.1"), "listening").then(() => true, () => false);
  await Promise.all([once(tcp.close(), "close"), once(udp.close(), "close")]);
  return free ? `127.0.0.1:${port}` : freeAddress();
}

export class TestNode {
  folder = mkdtempSync(join(tmpdir(), "logmill-console-"));
  url = "";
  /** @type {string[]} */
  #clientFlags = [];
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** @param {{secure: boolean}} options */
  async start({ secure }) {
    const address = await freeAddress();
    const tls = (/** @type {string} */ name) =>
      secure ? ["--tls-ca", "ca.pem", "--tls-cert", `${name}.pem`, "--tls-key", `${name}-key.pem`] : [];
    if (secure) this.run(["certs", "--dir", "."]);
    this.url = `${secure ? "https" : "http"}://${address}`;
    this.#clientFlags = ["--server", address, ...tls("admin")];
    const flags = ["--listen", address, "--kafka-listen", await freeAddress(), "--shards", "2", ...tls("node")];
    const child = spawn(LOGMILL, ["serve", ...flags], { cwd: this.folder, env: ENVIRONMENT });
    this.#process = child;
    await new Promise((resolve, reject) => {
      let log = "";
      child.stderr.on("data", (text) => (log += text).includes("ready on") && resolve(null));
      child.on("error", reject).on("close", () => reject(new Error(`the node stopped:\n${log}`)));
    });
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

  async stop() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
    rmSync(this.folder, { recursive: true, force: true });
  }
}
