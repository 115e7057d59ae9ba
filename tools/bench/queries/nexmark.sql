-- The Nexmark queries, written from the benchmark's definition. Logmill and Flink run the same text.
-- Each has a heading with its name and the columns of the table that it inserts into.

-- q0: auction BIGINT, bidder BIGINT, price BIGINT, `at` TIMESTAMP(3), extra STRING
-- Every bid, unchanged.
SELECT auction, bidder, price, `at`, extra FROM bid

-- q1: auction BIGINT, bidder BIGINT, price DECIMAL(25,3), `at` TIMESTAMP(3), extra STRING
-- Prices in another currency.
SELECT auction, bidder, CAST(0.908 AS DECIMAL(4,3)) * price, `at`, extra FROM bid

-- q2: auction BIGINT, price BIGINT
-- Bids on a few auctions.
SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0

-- q3: name STRING, city STRING, state STRING, id BIGINT
-- Who sells in one category, in three states.
SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')

-- q4: category BIGINT, mean DOUBLE, PRIMARY KEY (category) NOT ENFORCED
-- The mean winning price in each category.
SELECT category, avg(CAST(winning AS DOUBLE)) FROM (
  SELECT a.category, max(b.price) AS winning FROM auction a JOIN bid b ON a.id = b.auction
  WHERE b.`at` BETWEEN a.`at` AND a.expires GROUP BY a.id, a.category
) GROUP BY category

-- q5: auction BIGINT, bids BIGINT
-- The auctions with the most bids in the last ten seconds, every two.
WITH counts AS (
  SELECT auction, window_start, window_end, count(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(`at`), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY auction, window_start, window_end
)
SELECT c.auction, c.bids FROM counts c
JOIN (SELECT window_start, window_end, max(bids) AS most FROM counts GROUP BY window_start, window_end) m
  ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.bids >= m.most

-- q6: seller BIGINT, mean DOUBLE, PRIMARY KEY (seller) NOT ENFORCED
-- The mean winning price of each seller's last ten auctions.
SELECT seller, avg(CAST(winning AS DOUBLE)) FROM (
  SELECT *, row_number() OVER (PARTITION BY seller ORDER BY id DESC) AS recency FROM (
    SELECT a.id, a.seller, max(b.price) AS winning FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.`at` BETWEEN a.`at` AND a.expires GROUP BY a.id, a.seller
  )
) WHERE recency <= 10 GROUP BY seller

-- q7: auction BIGINT, price BIGINT, bidder BIGINT, `at` TIMESTAMP(3), extra STRING
-- The highest bids of each ten seconds.
SELECT b.auction, b.price, b.bidder, b.`at`, b.extra FROM bid b JOIN (
  SELECT max(price) AS highest, window_end FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(`at`), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
) h ON b.price = h.highest AND b.`at` BETWEEN h.window_end - INTERVAL '10' SECOND AND h.window_end

-- q8: id BIGINT, name STRING, since TIMESTAMP(3)
-- People who open an auction in the ten seconds in which they joined.
SELECT p.id, p.name, p.window_start FROM (
  SELECT id, name, window_start, window_end FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(`at`), INTERVAL '10' SECOND))
  GROUP BY id, name, window_start, window_end
) p JOIN (
  SELECT seller, window_start, window_end FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(`at`), INTERVAL '10' SECOND))
  GROUP BY seller, window_start, window_end
) a ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end

-- q9: id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, `at` TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING, bidder BIGINT, price BIGINT, bid_at TIMESTAMP(3), bid_extra STRING, PRIMARY KEY (id) NOT ENFORCED
-- Each auction with its winning bid.
SELECT id, item, description, initial_bid, reserve, `at`, expires, seller, category, extra, bidder, price, bid_at, bid_extra FROM (
  SELECT *, row_number() OVER (PARTITION BY id ORDER BY price DESC, bid_at) AS place FROM (
    SELECT a.id, a.item, a.description, a.initial_bid, a.reserve, CAST(a.`at` AS TIMESTAMP(3)) AS `at`, a.expires, a.seller,
      a.category, a.extra, b.bidder, b.price, CAST(b.`at` AS TIMESTAMP(3)) AS bid_at, b.extra AS bid_extra
    FROM auction a JOIN bid b ON a.id = b.auction WHERE b.`at` BETWEEN a.`at` AND a.expires
  )
) WHERE place <= 1

-- q10: auction BIGINT, bidder BIGINT, price BIGINT, `at` TIMESTAMP(3), extra STRING, folder STRING, file STRING
-- Every bid, with the file that it would go to. A topic stands in for the files.
SELECT auction, bidder, price, `at`, extra, DATE_FORMAT(`at`, 'yyyy-MM-dd'), DATE_FORMAT(`at`, 'HH:mm') FROM bid

-- q11: bidder BIGINT, bids BIGINT, began TIMESTAMP(3), ended TIMESTAMP(3)
-- The bids in each of a bidder's sessions.
SELECT bidder, count(*), window_start, window_end
FROM TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(`at`), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end

-- q12: bidder BIGINT, bids BIGINT, began TIMESTAMP(3), ended TIMESTAMP(3)
-- Each bidder's bids in ten seconds of processing time. The record's timestamp stands in for the clock, so that the
-- answers can be compared.
SELECT bidder, count(*), window_start, window_end
FROM TABLE(TUMBLE(TABLE bid_as_logged, DESCRIPTOR(logged), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end

-- q13: auction BIGINT, bidder BIGINT, price BIGINT, `at` TIMESTAMP(3), label STRING
-- Each bid with a row of a bounded side table.
SELECT b.auction, b.bidder, b.price, b.`at`, s.label FROM (SELECT *, MOD(auction, 10000) AS slot FROM bid) b
JOIN side FOR SYSTEM_TIME AS OF b.`at` AS s ON b.slot = s.id

-- q14: auction BIGINT, bidder BIGINT, price DECIMAL(25,3), time_of_day STRING, `at` TIMESTAMP(3), extra STRING, letters BIGINT
-- Calculations on each bid. An expression stands in for the user's function.
SELECT auction, bidder, CAST(0.908 AS DECIMAL(4,3)) * price,
  CASE WHEN HOUR(`at`) BETWEEN 8 AND 18 THEN 'day' WHEN HOUR(`at`) <= 6 OR HOUR(`at`) >= 20 THEN 'night' ELSE 'other' END,
  `at`, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', ''))
FROM bid WHERE CAST(0.908 AS DECIMAL(4,3)) * price > 1000000 AND CAST(0.908 AS DECIMAL(4,3)) * price < 50000000

-- q15: `day` STRING, bids BIGINT, low_bids BIGINT, middle_bids BIGINT, high_bids BIGINT, bidders BIGINT, low_bidders BIGINT, middle_bidders BIGINT, high_bidders BIGINT, auctions BIGINT, low_auctions BIGINT, middle_auctions BIGINT, high_auctions BIGINT, PRIMARY KEY (`day`) NOT ENFORCED
-- Each day's bids, bidders and auctions, in three bands of price.
SELECT `day`,
  count(*), count(*) FILTER (WHERE is_low), count(*) FILTER (WHERE is_middle), count(*) FILTER (WHERE is_high),
  count(DISTINCT bidder), count(DISTINCT bidder) FILTER (WHERE is_low),
  count(DISTINCT bidder) FILTER (WHERE is_middle), count(DISTINCT bidder) FILTER (WHERE is_high),
  count(DISTINCT auction), count(DISTINCT auction) FILTER (WHERE is_low),
  count(DISTINCT auction) FILTER (WHERE is_middle), count(DISTINCT auction) FILTER (WHERE is_high)
FROM (
  SELECT *, DATE_FORMAT(`at`, 'yyyy-MM-dd') AS `day`,
    price < 10000 AS is_low, price >= 10000 AND price < 1000000 AS is_middle, price >= 1000000 AS is_high
  FROM bid
) GROUP BY `day`

-- q16: channel STRING, `day` STRING, `minute` STRING, bids BIGINT, low_bids BIGINT, middle_bids BIGINT, high_bids BIGINT, bidders BIGINT, low_bidders BIGINT, middle_bidders BIGINT, high_bidders BIGINT, auctions BIGINT, low_auctions BIGINT, middle_auctions BIGINT, high_auctions BIGINT, PRIMARY KEY (channel, `day`) NOT ENFORCED
-- The same for each channel.
SELECT channel, `day`, max(DATE_FORMAT(`at`, 'HH:mm')),
  count(*), count(*) FILTER (WHERE is_low), count(*) FILTER (WHERE is_middle), count(*) FILTER (WHERE is_high),
  count(DISTINCT bidder), count(DISTINCT bidder) FILTER (WHERE is_low),
  count(DISTINCT bidder) FILTER (WHERE is_middle), count(DISTINCT bidder) FILTER (WHERE is_high),
  count(DISTINCT auction), count(DISTINCT auction) FILTER (WHERE is_low),
  count(DISTINCT auction) FILTER (WHERE is_middle), count(DISTINCT auction) FILTER (WHERE is_high)
FROM (
  SELECT *, DATE_FORMAT(`at`, 'yyyy-MM-dd') AS `day`,
    price < 10000 AS is_low, price >= 10000 AND price < 1000000 AS is_middle, price >= 1000000 AS is_high
  FROM bid
) GROUP BY channel, `day`

-- q17: auction BIGINT, `day` STRING, bids BIGINT, low_bids BIGINT, middle_bids BIGINT, high_bids BIGINT, lowest BIGINT, highest BIGINT, mean DOUBLE, total BIGINT, PRIMARY KEY (auction, `day`) NOT ENFORCED
-- Each auction's bids and prices, for each day.
SELECT auction, `day`, count(*), count(*) FILTER (WHERE price < 10000),
  count(*) FILTER (WHERE price >= 10000 AND price < 1000000), count(*) FILTER (WHERE price >= 1000000),
  min(price), max(price), avg(CAST(price AS DOUBLE)), sum(price)
FROM (SELECT *, DATE_FORMAT(`at`, 'yyyy-MM-dd') AS `day` FROM bid) GROUP BY auction, `day`

-- q18: auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `at` TIMESTAMP(3), extra STRING, PRIMARY KEY (bidder, auction) NOT ENFORCED
-- Each bidder's last bid on each auction.
SELECT auction, bidder, price, channel, url, `at`, extra
FROM (SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY `at` DESC) AS place FROM bid) WHERE place <= 1

-- q19: auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `at` TIMESTAMP(3), extra STRING, place BIGINT, PRIMARY KEY (auction, place) NOT ENFORCED
-- The ten highest bids on each auction.
SELECT auction, bidder, price, channel, url, `at`, extra, place
FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, `at`) AS place FROM bid) WHERE place <= 10

-- q20: auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, bid_at TIMESTAMP(3), bid_extra STRING, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, `at` TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING
-- The bids in one category, each with its auction.
SELECT b.auction, b.bidder, b.price, b.channel, b.url, CAST(b.`at` AS TIMESTAMP(3)) AS bid_at, b.extra AS bid_extra,
  a.item, a.description, a.initial_bid, a.reserve, CAST(a.`at` AS TIMESTAMP(3)) AS `at`, a.expires, a.seller, a.category, a.extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10

-- q21: auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, channel_id STRING
-- A channel's number, from its name or from the address.
SELECT auction, bidder, price, channel,
  CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
    ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END
FROM bid
WHERE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) IS NOT NULL OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')

-- q22: auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, folder1 STRING, folder2 STRING, folder3 STRING
-- The folders of each bid's address.
SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3), SPLIT_INDEX(url, '/', 4), SPLIT_INDEX(url, '/', 5) FROM bid
