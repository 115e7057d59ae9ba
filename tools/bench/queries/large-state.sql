-- Queries that must keep every row of `wide`, whose text does not compress. One row in a hundred has an earlier one's.

-- join: id BIGINT, text STRING
SELECT p.id, w.text FROM wide w JOIN probe p ON w.id = p.id

-- aggregate: text STRING, n BIGINT, PRIMARY KEY (text) NOT ENFORCED
SELECT text, count(*) FROM wide GROUP BY text HAVING count(*) > 1
