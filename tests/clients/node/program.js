// The protocol with the test driver.

import { once } from "node:events";
import { createInterface } from "node:readline";

export const DEADLINE = 120_000;

/** Returns once the driver has caused its fault. */
export async function midway() {
  console.log("midway");
  const input = createInterface({ input: process.stdin });
  await Promise.race([once(input, "line"), once(input, "close")]);
  input.close();
}
