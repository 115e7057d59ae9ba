-- The Nexmark queries that need another text in DuckDB, which has no window table functions and no DATE_FORMAT.
-- The others run as nexmark.sql has them.

-- q5
-- Bids are counted in slices of two seconds, and each slice is part of five windows.
WITH slices AS (
  SELECT auction, epoch_ms(`at`) // 2000 AS slice, count(*) AS bids FROM bid GROUP BY ALL
), counts AS (
  SELECT auction, slice - back AS first_slice, CAST(sum(bids) AS BIGINT) AS bids FROM slices, range(5) AS hops(back)
  GROUP BY ALL
)
SELECT auction, bids FROM counts QUALIFY bids = max(bids) OVER (PARTITION BY first_slice)

-- q7
-- The JSON is read once. A bid at the very end of a window matches that window too, as it does in nexmark.sql.
WITH bids AS MATERIALIZED (SELECT auction, price, bidder, `at`, extra FROM bid)
SELECT b.auction, b.price, b.bidder, b.`at`, b.extra FROM bids b JOIN (
  SELECT max(price) AS highest, epoch_ms(`at`) // 10000 * 10000 AS window_start FROM bids GROUP BY ALL
) h ON b.price = h.highest AND epoch_ms(b.`at`) BETWEEN h.window_start AND h.window_start + 10000

-- q16
-- Times are formatted once for each group.
SELECT channel, strftime(`day`, '%Y-%m-%d'), strftime(max(`at`), '%H:%M'),
  count(*), count(*) FILTER (WHERE is_low), count(*) FILTER (WHERE is_middle), count(*) FILTER (WHERE is_high),
  count(DISTINCT bidder), count(DISTINCT bidder) FILTER (WHERE is_low),
  count(DISTINCT bidder) FILTER (WHERE is_middle), count(DISTINCT bidder) FILTER (WHERE is_high),
  count(DISTINCT auction), count(DISTINCT auction) FILTER (WHERE is_low),
  count(DISTINCT auction) FILTER (WHERE is_middle), count(DISTINCT auction) FILTER (WHERE is_high)
FROM (
  SELECT *, CAST(`at` AS DATE) AS `day`,
    price < 10000 AS is_low, price >= 10000 AND price < 1000000 AS is_middle, price >= 1000000 AS is_high
  FROM bid
) GROUP BY channel, `day`
