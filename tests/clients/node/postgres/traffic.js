// Increments counters across the driver's fault, and checks that each write took effect as often as it was told.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { DEADLINE, midway } from "../program.js";

const COUNTERS = `${process.env.TABLE_PREFIX}counters`;
const KEYS = [0, 1, 2, 3, 4, 5, 6];
const STEPS_AROUND_FAULT = 7;

// After these, nothing was stored.
const REFUSED = ["40001", "57P03"];
const OUTCOME_UNKNOWN = "40003";
const CONNECTION_FAILURE = "08006";
const DISCONNECTED = [CONNECTION_FAILURE, "57P01"];

// The bounds of each counter. A write whose outcome is unknown raises only the upper one.
const least = KEYS.map(() => 0);
const most = KEYS.map(() => 0);

/** Tries the addresses in order. The driver takes the user, the password and the database from the environment. */
export async function connect() {
  let failure;
  for (const address of process.argv[2].split(",")) {
    const client = new pg.Client(`postgres://${address}`);
    // Without a listener, a lost connection would end the program.
    client.on("error", (error) => console.error(`the connection has failed: ${error}`));
    try {
      await client.connect();
      return client;
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}

/** The driver's own errors about its connection have no SQLSTATE. @param {unknown} error */
function stateOf(error) {
  if (error instanceof pg.DatabaseError) return String(error.code);
  return /connection|ECONN|EPIPE/i.test(String(error)) ? CONNECTION_FAILURE : "";
}

/** @param {pg.Client} client */
async function incrementAll(client) {
  await client.query("BEGIN");
  try {
    await client.query(`UPDATE ${COUNTERS} SET n = n + 1`);
  } catch (error) {
    await client.query("ROLLBACK");
    throw error;
  }
  await client.query("COMMIT");
}

/** @param {pg.Client} client @param {number} number */
async function writeAndRead(client, number) {
  const [key, isTransaction] = [number % KEYS.length, number % 3 === 2];
  const keys = isTransaction ? KEYS : [key];
  try {
    await (isTransaction
      ? incrementAll(client)
      : client.query(`UPDATE ${COUNTERS} SET n = n + 1 WHERE id = $1`, [key]));
  } catch (error) {
    if (!REFUSED.includes(stateOf(error))) for (const each of keys) most[each]++;
    throw error;
  }
  for (const each of keys) [least[each], most[each]] = [least[each] + 1, most[each] + 1];
  const found = Number((await client.query(`SELECT n FROM ${COUNTERS} WHERE id = $1`, [key])).rows[0].n);
  assert(least[key] <= found && found <= most[key], `counter ${key} is ${found}, not ${least[key]} to ${most[key]}`);
}

/** Keeps traffic going until stdin gives a line, and returns a client that works afterwards. @param {pg.Client} client */
export async function crossFault(client) {
  let [steps, isConnected, isOver] = [0, true, false];
  async function step() {
    const end = Date.now() + DEADLINE;
    for (;;) {
      try {
        if (!isConnected) [client, isConnected] = [await connect(), true];
        await writeAndRead(client, steps);
        return steps++;
      } catch (error) {
        const state = stateOf(error);
        if (![...REFUSED, OUTCOME_UNKNOWN, ...DISCONNECTED].includes(state) || Date.now() > end) throw error;
        console.error(`trying again after ${state}: ${error}`);
        if (DISCONNECTED.includes(state)) isConnected = false;
        await sleep(50);
      }
    }
  }
  for (let count = 0; count < STEPS_AROUND_FAULT; count++) await step();
  midway().then(() => (isOver = true));
  while (!isOver) await step();
  for (let count = 0; count < STEPS_AROUND_FAULT; count++) await step();
  return client;
}
