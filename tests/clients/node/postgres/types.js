// Values of every type, and their round trips. The driver sends and reads text, except that it sends bytes in binary.

import assert from "node:assert/strict";

const SCALARS = `${process.env.TABLE_PREFIX}scalars`;
const ARRAYS = `${process.env.TABLE_PREFIX}arrays`;

/**
 * The first value of each column is the one that the schema's INSERT gives, as far as a `Date` can hold it.
 * @type {Record<string, unknown[]>}
 */
const SAMPLES = {
  flag: [true, false],
  small: [12, -32768, 32767],
  medium: [123456, -(2 ** 31), 2 ** 31 - 1],
  big: ["1234567890123", "-9223372036854775808", "9223372036854775807"],
  single: [1.5, 1e-45, 3.4028235e38, -Infinity, NaN],
  wide: [0.1, Number.MIN_VALUE, Number.MAX_VALUE, Infinity, NaN],
  amount: ["12345.6789000000", "-9999999999999999999999999999.9999999999", "0.0000000000", "0.0000000001"],
  label: ["héllo", "", "NULL", "'a' \"b\" \\N {c,d} $1;", " tab\tline\r\nend 🦀"],
  data: [Buffer.from([0, 255, 16]), Buffer.alloc(0), Buffer.from("\\x00")],
  doc: [{ a: [1, "b"] }, {}, { 'é"\\': null }],
  token: ["123e4567-e89b-12d3-a456-426614174000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
  birthday: [new Date(2024, 1, 29), new Date(9999, 11, 31), new Date(1969, 11, 31)],
  clock: ["12:34:56.789012", "00:00:00", "23:59:59.999999"],
  instant: [new Date("2024-02-29T12:34:56.789Z"), new Date("9999-12-31T23:59:59.999Z"), new Date(-1)],
  span: ["P0Y0M3DT4H5M6.789012S", "P0Y0M0DT0H0M0S", "P1Y2M-3DT100H0M0S"],
  tiny: [7, -128, 127],
  tags: [{ a: 1 }, {}],
  person: [
    { name: "Ann", age: 30 },
    { name: null, age: null },
  ],
  grid: [[[1, 2], [3]], []],
};
const ARRAY_COLUMNS = Object.keys(SAMPLES).slice(0, Object.keys(SAMPLES).indexOf("tiny"));

/** @param {string[]} columns @param {(samples: unknown[]) => unknown} choose @returns {Record<string, unknown>} */
const rowOf = (columns, choose) => Object.fromEntries(columns.map((name) => [name, choose(SAMPLES[name])]));

/** @param {string} column @param {any} value @returns {unknown} */
function comparable(column, value) {
  if (value === null) return null;
  if (column === "span" && Array.isArray(value)) return value.map((item) => comparable(column, item));
  if (column === "span" && typeof value !== "string") return value.toISOString();
  // The driver reads the decimals of an array as floats.
  if (column === "amount" && Array.isArray(value)) return value.map((item) => (item === null ? null : Number(item)));
  return value;
}

/** @param {import("pg").Client} client @param {string} table @param {number} key @param {object} wanted */
async function expectRow(client, table, key, wanted) {
  const { rows } = await client.query(`SELECT * FROM ${table} WHERE id = $1`, [key]);
  /** @param {object} row */
  const cells = (row) => Object.entries(row).map(([column, value]) => [column, comparable(column, value)]);
  assert.deepEqual(rows.map(cells), [cells({ id: key, ...wanted })]);
}

/** @param {import("pg").Client} client */
export async function checkTypes(client) {
  const scalars = [0, 1, 2, 3, 4, 5].map((at) => rowOf(Object.keys(SAMPLES), (samples) => samples[at] ?? null));
  const arrays = [rowOf(ARRAY_COLUMNS, (samples) => [...samples, null])];
  arrays.push(...[[], null].map((value) => rowOf(ARRAY_COLUMNS, () => value)));
  await expectRow(client, SCALARS, 0, scalars[0]);
  for (const [table, rows] of Object.entries({ [SCALARS]: scalars, [ARRAYS]: arrays })) {
    for (const [at, row] of rows.entries()) {
      // The driver would send a JSON array as one of PostgreSQL's.
      const values = Object.values({ id: at + 1, ...row, ...(row.grid ? { grid: JSON.stringify(row.grid) } : {}) });
      await client.query(`INSERT INTO ${table} VALUES (${values.map((_, place) => `$${place + 1}`)})`, values);
      await expectRow(client, table, at + 1, row);
    }
  }
}
