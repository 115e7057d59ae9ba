-- The tables of each program for PostgreSQL's clients. tools/scripts/kafka-clients puts the run's own prefix in the place
-- of `app_`. For a real PostgreSQL it also drops the options, and makes TINYINT a SMALLINT and each nested type a JSON.

CREATE TABLE app_counters (id INT PRIMARY KEY, n BIGINT) WITH (partitions = 3);
INSERT INTO app_counters VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0);

CREATE TABLE app_accounts (
  id BIGINT NOT NULL PRIMARY KEY, owner TEXT NOT NULL, city TEXT, balance INT
) WITH (partitions = 3);
CREATE INDEX ON app_accounts (city);
CREATE MATERIALIZED VIEW app_cities AS
SELECT city, count(*) AS accounts, sum(balance) AS total FROM app_accounts GROUP BY city;

CREATE TABLE app_scalars (
  id INT PRIMARY KEY, flag BOOLEAN, small SMALLINT, medium INT, big BIGINT, single REAL, wide DOUBLE PRECISION,
  amount DECIMAL(38,10), label TEXT, data BYTEA, doc JSON, token UUID, birthday DATE, clock TIME, instant TIMESTAMPTZ,
  span INTERVAL, tiny TINYINT,
  tags MAP<STRING, INT>,
  person ROW<name STRING, age INT>,
  grid ARRAY<ARRAY<INT>>
);

-- Each program must read this row as its first samples. A mistake in both directions could pass a mere round trip.
INSERT INTO app_scalars VALUES (
  0, true, 12, 123456, 1234567890123, 1.5, 0.1, 12345.6789, 'héllo', '\x00ff10', '{"a":[1,"b"]}',
  '123e4567-e89b-12d3-a456-426614174000', '2024-02-29', '12:34:56.789012', '2024-02-29 12:34:56.789012+00',
  '3 days 04:05:06.789012', 7, '{"a":1}', '{"name":"Ann","age":30}', '[[1,2],[3]]'
);

CREATE TABLE app_arrays (
  id INT PRIMARY KEY, flag BOOLEAN[], small SMALLINT[], medium INT[], big BIGINT[], single REAL[],
  wide DOUBLE PRECISION[], amount DECIMAL(38,10)[], label TEXT[], data BYTEA[], doc JSON[], token UUID[],
  birthday DATE[], clock TIME[], instant TIMESTAMPTZ[], span INTERVAL[]
)
