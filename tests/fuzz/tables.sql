CREATE TABLE t (id INT, k INT, n BIGINT, d DECIMAL(10,2), f DOUBLE, s STRING, p BOOLEAN, iv INTERVAL, ns ARRAY<INT>, js JSON,
  r ROW<a INT>, m MAP<STRING, INT>, ts TIMESTAMP NOT NULL, WATERMARK FOR ts AS ts) WITH (partitions = 1);
CREATE TABLE c (id INT PRIMARY KEY, k INT, s STRING) WITH (partitions = 1);
INSERT INTO t (id, k, n, d, f, s, p, iv, ns, js, ts) VALUES
  (1, -2147483648, 9223372036854775807, 19.99, 'NaN', 'héllo', TRUE, '1 mon', '{1,NULL}', '{"a":[1]}', '2024-03-10'),
  (2, NULL, 0, NULL, '0', '', NULL, NULL, '{}', NULL, '0001-01-01');
INSERT INTO c VALUES (1, 1, 'a'), (2, NULL, NULL);
