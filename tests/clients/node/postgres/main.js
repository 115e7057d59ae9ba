// The program for node-postgres: traffic across the driver's fault, every type, and the steps over the accounts.

import assert from "node:assert/strict";
import { connect, crossFault } from "./traffic.js";
import { checkTypes } from "./types.js";

/** @typedef {import("pg").Client} Client */

const ACCOUNTS = `${process.env.TABLE_PREFIX}accounts`;
const CITIES = `${process.env.TABLE_PREFIX}cities`;
const ALL = `SELECT * FROM ${ACCOUNTS} ORDER BY id`;

// The driver gives a BIGINT as a string.
const ROWS = Array.from({ length: 30 }, (_, at) => at + 1).map((key) => ({
  id: String(key),
  owner: `owner ${key}`,
  city: ["Oslo", "Lima", null][key % 3],
  balance: key * 10,
}));

/** @param {Client} client */
async function checkLookUps(client) {
  const tuples = ROWS.map((_, at) => `($${4 * at + 1}, $${4 * at + 2}, $${4 * at + 3}, $${4 * at + 4})`);
  const inserted = await client.query(`INSERT INTO ${ACCOUNTS} VALUES ${tuples}`, ROWS.flatMap(Object.values));
  assert.deepEqual([inserted.command, inserted.rowCount], ["INSERT", ROWS.length]);
  for (const row of ROWS.slice(0, 3)) {
    const query = { name: "look-up", text: `SELECT * FROM ${ACCOUNTS} WHERE id = $1`, values: [row.id] };
    assert.deepEqual((await client.query(query)).rows, [row]);
  }
  /** @param {string} rest @param {unknown[]} values */
  const ids = async (rest, ...values) =>
    (await client.query(`SELECT id FROM ${ACCOUNTS} WHERE ${rest}`, values)).rows.map((row) => Number(row.id));
  assert.deepEqual(await ids("id = $1", 2 ** 40), []);
  assert.deepEqual(await ids("id = ANY($1) ORDER BY id", [9, 2, 77]), [2, 9]);
  assert.deepEqual(await ids("id < $1 ORDER BY id DESC LIMIT $2", 20, 2), [19, 18]);
  assert.deepEqual(await ids("city = $1 ORDER BY id LIMIT 3", "Lima"), [1, 4, 7]);
  assert.deepEqual((await client.query(`SELECT count(*) FROM ${ACCOUNTS}`)).rows, [{ count: "30" }]);
}

/** @param {Client} client */
async function checkErrors(client) {
  await assert.rejects(client.query("SELEC 1"), { code: "42601" });
  await assert.rejects(client.query("SELECT * FROM missing"), { code: "42P01" });
  await assert.rejects(client.query(`SELECT missing FROM ${ACCOUNTS}`), { code: "42703" });
  await assert.rejects(client.query(`INSERT INTO ${ACCOUNTS} VALUES ($1, $2, NULL, 0)`, [99, null]), { code: "23502" });
  await assert.rejects(client.query(`SELECT * FROM ${ACCOUNTS} WHERE id = $1`, ["seven"]), { code: /^22/ });
}

/** @param {Client} client */
async function checkChanges(client) {
  const remove = `DELETE FROM ${ACCOUNTS} WHERE id > $1`;
  await client.query("BEGIN");
  assert.equal((await client.query(remove, [1])).rowCount, 29);
  assert.deepEqual((await client.query(ALL)).rows, [ROWS[0]]);
  await client.query("ROLLBACK");
  assert.deepEqual((await client.query(ALL)).rows, ROWS);

  const update = `UPDATE ${ACCOUNTS} SET balance = balance + $1 WHERE city = $2`;
  assert.equal((await client.query(update, [5, "Oslo"])).rowCount, 10);
  assert.equal((await client.query(update, [5, "Rome"])).rowCount, 0);
  assert.equal((await client.query(remove, [6])).rowCount, 24);
  await client.query(process.env.PGDATABASE === "logmill" ? `WAIT ${CITIES}` : `REFRESH MATERIALIZED VIEW ${CITIES}`);
  const view = await client.query({ text: `SELECT city, total FROM ${CITIES} ORDER BY city`, rowMode: "array" });
  assert.deepEqual(view.rows.flat(), ["Lima", "50", "Oslo", "100", null, "70"]);
}

const first = await connect();
for (const statement of String(process.env.SCHEMA).split(";")) await first.query(statement);
const client = await crossFault(first);
await checkTypes(client);
await checkLookUps(client);
await checkErrors(client);
await checkChanges(client);
await client.end();
