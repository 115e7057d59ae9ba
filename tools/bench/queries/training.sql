-- The views whose profile guides the compiler in tools/scripts/build-optimised. Each is a paragraph.
-- They use the most common operators and functions. None is a query of Nexmark, so that benchmark stays a fair test.

SELECT id, "user", page, amount, at FROM events;

SELECT id, amount * 1.19 AS gross, CAST(amount AS DOUBLE) / 3 AS third, upper(country) || page AS label,
  CASE WHEN amount < 100 THEN 'small' WHEN amount BETWEEN 100 AND 5000 THEN 'usual' ELSE 'large' END AS size,
  DATE_FORMAT(at, 'yyyy-MM-dd HH') AS "hour", REGEXP_EXTRACT(page, '([0-9]+)$', 1) AS product, replace(page, '/', ' ') AS words
FROM events WHERE id % 3 = 0 AND country IN ('DE', 'US', 'JP');

SELECT "user", count(*) AS n, sum(amount) AS total FROM events GROUP BY "user";

SELECT id % 50000 AS bucket, country, count(*) AS n, min(amount) AS least, max(page) AS last_page,
  avg(CAST(amount AS DOUBLE)) AS mean, count(*) FILTER (WHERE amount > 5000) AS large
FROM events GROUP BY id % 50000, country;

SELECT page, count(DISTINCT "user") AS users, count(DISTINCT amount) FILTER (WHERE country = 'DE') AS amounts
FROM events GROUP BY page;

SELECT n, count(*) AS pages, max(total) AS most, avg(total) AS mean
FROM (SELECT page, count(*) AS n, sum(amount) AS total FROM events GROUP BY page) GROUP BY n;

SELECT "user", window_start, count(*) AS n, sum(amount) AS total, max(amount) AS most
FROM TUMBLE(events, at, INTERVAL '1' MINUTE) GROUP BY "user", window_start;

SELECT amount, window_end, count(*) AS n
FROM TABLE(HOP(TABLE events, DESCRIPTOR(at), INTERVAL '20' SECOND, INTERVAL '1' MINUTE))
GROUP BY amount, window_start, window_end;

SELECT page, window_start, count(*) AS n
FROM TABLE(SESSION(TABLE events PARTITION BY page, DESCRIPTOR(at), INTERVAL '15' SECOND))
GROUP BY page, window_start, window_end;

SELECT e.id, e."user", e.page, e.at, p.title, p.price FROM events e JOIN products p ON e.amount = p.id
WHERE e.country <> 'BR';

SELECT a.id, a.page, b.page AS other FROM (SELECT * FROM events WHERE country = 'DE') a
LEFT JOIN (SELECT *, id - 1 AS previous FROM events WHERE country = 'US') b ON a.id = b.previous AND a.amount < b.amount;

SELECT a.id, b.id AS later, b.page FROM events a JOIN events b
  ON a.page = b.page AND b.at BETWEEN a.at + INTERVAL '1' SECOND AND a.at + INTERVAL '3' SECOND;

SELECT e.id, e.page, p.title FROM events e JOIN products FOR SYSTEM_TIME AS OF e.at AS p ON e.amount = p.id;

SELECT e.id, e.page, w.window_end FROM events e JOIN (
  SELECT min(amount) AS least, window_end FROM TUMBLE(events, at, INTERVAL '30' SECOND) GROUP BY window_start, window_end
) w ON e.amount = w.least AND e.at BETWEEN w.window_end - INTERVAL '30' SECOND AND w.window_end;

SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY page ORDER BY amount DESC, id) AS place FROM events)
WHERE place <= 5;

SELECT id, "user", page, amount, country
FROM (SELECT *, row_number() OVER (PARTITION BY page, amount % 16 ORDER BY at DESC) AS place FROM events) WHERE place = 1;

SELECT id, sum(amount) OVER (PARTITION BY "user" ORDER BY at ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS recent
FROM events;
