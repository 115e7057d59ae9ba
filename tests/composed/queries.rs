//! Makes random queries. Each has the columns `k`, `n` and `at`, so that any can be the input of another.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;

#[derive(Clone, Default)]
pub struct Query {
    pub streaming: String,
    /// The same, with plain SQL for what the batch engine lacks.
    pub batch: String,
    /// Those that it reads, in the order in which to create them.
    pub views: Vec<(String, String)>,
    /// Some of its rows wait for the watermark.
    pub waits: bool,
    /// The view's `WITH (…)`, if it has one.
    pub options: &'static str,
}

/// In a template, `$1` and `$2` are the inputs, and each `[a|b]` is one of its choices. After `=>` is the batch form.
struct Operator {
    template: &'static str,
    /// Its inputs must be streams whose `at` is an event time.
    needs_time: bool,
    /// Its rows are such a stream too, if its inputs are.
    keeps_time: bool,
}

const fn plain(template: &'static str) -> Operator {
    Operator { template, needs_time: false, keeps_time: false }
}

const fn passing(template: &'static str) -> Operator {
    Operator { template, needs_time: false, keeps_time: true }
}

const fn timed(keeps_time: bool, template: &'static str) -> Operator {
    Operator { template, needs_time: true, keeps_time }
}

const MEASURE: &str =
    "[count(*)|count(n)|sum(n)|min(n)|max(n)|count(DISTINCT n)|sum(DISTINCT n)|max(n) FILTER (WHERE n < 4)]";
const WINDOW: &str = "[TUMBLE($1, at, INTERVAL '5' SECOND)|HOP($1, at, INTERVAL '2' SECOND, INTERVAL '5' SECOND)\
                      |CUMULATE($1, at, INTERVAL '3' SECOND, INTERVAL '9' SECOND)\
                      |SESSION($1 PARTITION BY k, at, INTERVAL '2' SECOND)|SESSION($1, at, INTERVAL '1' SECOND)]";

const OPERATORS: [Operator; 37] = [
    passing("SELECT k, [n|n % 3|n + 1] AS n, at FROM $1 WHERE [n <> 2|n IS NULL OR n > 0|k IS NOT NULL]"),
    passing("SELECT k, n, at FROM $1 UNION ALL SELECT k, n, at FROM $2"),
    passing("SELECT k, x AS n, at FROM $1 a CROSS JOIN UNNEST(make_array(a.n, a.n % 2)) AS u(x)"),
    plain("SELECT k, n, at FROM $1 [UNION|EXCEPT|INTERSECT] SELECT k, n, at FROM $2"),
    plain("SELECT DISTINCT k, n % 2 AS n, date_trunc('minute', at) AS at FROM $1"),
    plain("SELECT k, MEASURE AS n, [min|max](at) AS at FROM $1 GROUP BY k [|HAVING count(*) % 2 = 1]"),
    plain("SELECT [min|max](k) AS k, MEASURE AS n, max(at) AS at FROM $1 [|GROUP BY n % 2]"),
    plain(
        "SELECT k, CAST([first_value(n ORDER BY at, n)|last_value(n ORDER BY at, n)|median(n) * 2|array_element(array_agg(n ORDER BY n), 2)|round(var_pop(n) * 3.1)] AS BIGINT) AS n, \
           max(at) AS at FROM (SELECT k, CAST(n AS DOUBLE) AS n, at FROM $1) GROUP BY k",
    ),
    plain(
        "SELECT coalesce(a.k, b.k) AS k, coalesce(a.n, 7) - coalesce(b.n, 9) AS n, coalesce(b.at, a.at) AS at \
           FROM $1 a [|LEFT|RIGHT|FULL] JOIN $2 b ON a.k = b.k AND [a.n = b.n|a.n > b.n + 2|a.n + b.n = 4]",
    ),
    plain(
        "SELECT [|/*+ BROADCAST(b) */] b.k, a.n, a.at FROM $1 a [|LEFT] JOIN (SELECT k, max(n) AS n FROM $2 GROUP BY k) b ON a.n [=|>] b.n",
    ),
    plain(
        "SELECT k, n, at FROM $1 a WHERE [|n = 0 OR] [|NOT] EXISTS (SELECT 1 FROM $2 b WHERE a.k = b.k AND b.n [=|>] a.n)",
    ),
    plain("SELECT k, n, at FROM $1 a WHERE n [|NOT] IN (SELECT n FROM $2 b WHERE [n > 3|k LIKE '1%'])"),
    plain("SELECT k, n, at FROM $1 a WHERE n >= (SELECT [max(n) - 2|count(*)] FROM $2 b [|WHERE b.k = a.k])"),
    plain(
        "SELECT k, [n|CAST(place AS BIGINT)] AS n, at FROM (SELECT *, row_number() OVER ([|PARTITION BY k|PARTITION BY n] \
           ORDER BY [at DESC, n|n DESC, at|n NULLS FIRST, at], k) AS place FROM $1) WHERE place [= 1|<= 3|= 2]",
    ),
    plain(
        "SELECT k, n + CAST(place AS BIGINT) AS n, at FROM \
           (SELECT *, [rank|dense_rank]() OVER (PARTITION BY k ORDER BY n [|DESC]) AS place FROM $1) WHERE place < 3",
    ),
    plain("SELECT k, n, at FROM $1 ORDER BY n DESC, at, k LIMIT 4 [|OFFSET 2]"),
    plain(
        "SELECT k, [count(*)|sum(n)|min(n)|max(n)|count(DISTINCT n)|lead(n)|lag(n, 2, 8)|last_value(n)|nth_value(n, 2)|first_value(n) IGNORE NULLS|lag(n) IGNORE NULLS] \
           OVER ([|PARTITION BY k] ORDER BY [at DESC, n|n DESC, at], k ROWS BETWEEN [UNBOUNDED|2|1] PRECEDING AND [1 PRECEDING|CURRENT ROW|2 FOLLOWING|UNBOUNDED FOLLOWING]) AS n, at FROM $1",
    ),
    plain(
        "SELECT k, CAST([rank() OVER w|dense_rank() OVER w|7 * cume_dist() OVER w|7 * percent_rank() OVER w|ntile(3) OVER w|row_number() OVER w] AS BIGINT) AS n, at \
           FROM $1 WINDOW w AS ([|PARTITION BY k] ORDER BY n [|DESC], at, k)",
    ),
    plain(
        "SELECT k, [sum(n)|max(n)|count(*)] OVER ([|PARTITION BY k] ORDER BY [n RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING|n DESC GROUPS BETWEEN 2 PRECEDING AND 1 PRECEDING\
           |at DESC RANGE BETWEEN INTERVAL '1' SECOND FOLLOWING AND INTERVAL '3' SECOND FOLLOWING|n GROUPS BETWEEN CURRENT ROW AND 1 FOLLOWING]) \
           - [max(n)|count(n)] OVER ([|PARTITION BY k]) AS n, at FROM $1",
    ),
    plain(
        "SELECT k, MEASURE + grouping(k) AS n, max(at) AS at FROM $1 GROUP BY [ROLLUP (k)|CUBE (k, n)|n, GROUPING SETS ((k), ())]",
    ),
    plain(
        "SELECT k, n % 2 AS n, date_trunc('minute', at) AS at FROM $1 [EXCEPT|INTERSECT] ALL SELECT k, n % 2, date_trunc('minute', at) FROM $2",
    ),
    plain(
        "SELECT a.k, coalesce(v.m, a.n) AS n, a.at FROM $1 a [|LEFT|FULL] JOIN (VALUES (1, 5), (1, 5), (2, NULL), (9, 3)) v(n, m) ON a.n = v.n",
    ),
    plain(
        "SELECT a.k, b.n, a.at FROM $1 a [|LEFT] JOIN LATERAL (SELECT n FROM $2 b WHERE b.k = a.k [|AND b.n > a.n] ORDER BY n DESC LIMIT 2) b ON TRUE",
    ),
    plain("SELECT k, (SELECT [count(*)|max(n)] FROM $2 b WHERE b.k [=|<>] a.k AND b.n [<|>=] a.n) AS n, at FROM $1 a"),
    plain(
        "SELECT a.k, b.n, a.at FROM $1 a ASOF [|LEFT] JOIN (SELECT k, at, max(n) AS n FROM $2 GROUP BY k, at) b ON a.k = b.k AND a.at [>=|>|<=|<] b.at",
    ),
    plain(
        "SELECT a.k, b.n + c.n AS n, a.at FROM $1 a, latest c, $2 b WHERE b.k = c.k AND (a.k = b.k AND a.n = b.n OR [a.k = b.k AND a.n > 4|a.at = b.at])",
    ),
    timed(
        true,
        "SELECT k, lag(n) OVER (PARTITION BY k ORDER BY at, n) AS n, at \
           FROM (SELECT *, row_number() OVER (PARTITION BY k, n ORDER BY at) AS place FROM $1) WHERE place = 1",
    ),
    timed(
        true,
        "SELECT k, [rank()|sum(n)|lead(n)] OVER (PARTITION BY window_start, window_time ORDER BY n, k) AS n, window_time AS at FROM WINDOW",
    ),
    timed(
        true,
        "SELECT k, MEASURE AS n, window_time AS at FROM WINDOW GROUP BY k, window_start, window_end, window_time",
    ),
    timed(
        true,
        "SELECT k, n, window_time AS at FROM (SELECT *, row_number() OVER (PARTITION BY [|k,] window_start, window_time \
                 ORDER BY n, k) AS place FROM WINDOW) WHERE place <= 2",
    ),
    timed(
        false,
        "SELECT coalesce(a.k, b.k) AS k, a.n - b.n AS n, coalesce(a.window_end, b.window_end) AS at \
                  FROM TUMBLE($1, at, INTERVAL '3' SECOND) a [|LEFT|FULL] JOIN TUMBLE($2, at, INTERVAL '3' SECOND) b \
                  ON a.k = b.k AND a.window_start = b.window_start [|AND a.window_end = b.window_end]",
    ),
    timed(
        true,
        "SELECT a.k, b.n, a.at FROM $1 a [|LEFT] JOIN $2 b ON a.k = b.k [|AND a.n <> b.n] \
                 AND b.at BETWEEN a.at [- INTERVAL '2' SECOND||+ INTERVAL '1' SECOND] AND a.at + INTERVAL '3' SECOND",
    ),
    timed(
        true,
        "SELECT k, n, at FROM $1 a WHERE [|NOT] EXISTS \
                 (SELECT 1 FROM $2 b WHERE a.k = b.k AND b.at < a.at AND b.at >= a.at - INTERVAL '3' SECOND)",
    ),
    timed(
        true,
        "SELECT k, [count(*)|sum(n)|min(n)|max(n)|lag(n)|lag(n, 2, 8)|first_value(n)] OVER (PARTITION BY k ORDER BY at, n \
                 [|ROWS 2 PRECEDING|ROWS UNBOUNDED PRECEDING]) + [count(n)|max(n)] OVER ([|PARTITION BY k] ORDER BY at \
                 RANGE [INTERVAL '3' SECOND|UNBOUNDED] PRECEDING) AS n, at FROM $1",
    ),
    timed(
        true,
        "SELECT a.k, v.n, a.at FROM $1 a [|LEFT] JOIN versions FOR SYSTEM_TIME AS OF a.at v ON a.k = v.k [|AND v.n > a.n|AND v.n > 1] \
                 => SELECT a.k, v.n, a.at FROM $1 a [|LEFT] JOIN (SELECT *, lead(at) OVER (PARTITION BY k ORDER BY at, turn) AS until \
                 FROM history) v ON a.k = v.k AND v.at <= a.at AND (v.until > a.at OR v.until IS NULL) [|AND v.n > a.n|AND v.n > 1]",
    ),
    timed(
        false,
        "SELECT * FROM $1 MATCH_RECOGNIZE (PARTITION BY k ORDER BY at, n MEASURES b.n - a.n AS n, b.at AS at \
                  AFTER MATCH SKIP TO NEXT ROW PATTERN (a b) WITHIN INTERVAL '3' SECOND DEFINE b AS b.n > [a.n|PREV(b.n)]) \
                  => SELECT k, n - before AS n, at FROM (SELECT *, lag(n) OVER w AS before, lag(at) OVER w AS since FROM $1 \
                  WINDOW w AS (PARTITION BY k ORDER BY at, n)) WHERE n > before AND at < since + INTERVAL '3' SECOND",
    ),
    timed(
        false,
        "SELECT * FROM $1 MATCH_RECOGNIZE (PARTITION BY k ORDER BY at, n MEASURES sum(a.n) AS n, b.at AS at \
                  PATTERN (a{2,} b) DEFINE a AS n > 0, b AS coalesce(n, 0) <= 0) \
                  => SELECT k, sum(n) FILTER (WHERE n > 0) AS n, max(at) AS at FROM (SELECT *, count(*) FILTER (WHERE coalesce(n, 0) <= 0) \
                  OVER (PARTITION BY k ORDER BY at DESC, n DESC ROWS UNBOUNDED PRECEDING) AS run FROM $1) WHERE run > 0 GROUP BY k, run HAVING count(*) > 2",
    ),
];

/// Makes the choices of a template, each by the next of `draws`.
fn choose(template: &str, draws: &[usize]) -> String {
    let template =
        template.replace("MEASURE ", &format!("{MEASURE} ")).replace("FROM WINDOW", &format!("FROM {WINDOW}"));
    let mut parts = template.split(['[', ']']);
    let mut text = parts.next().unwrap().to_owned();
    for draw in draws {
        let Some(choices) = parts.next().map(|choices| choices.split('|').collect::<Vec<_>>()) else { break };
        text = text + choices[draw % choices.len()] + parts.next().unwrap();
    }
    text
}

pub struct Composer<'a> {
    random: &'a mut Random,
    views: usize,
}

impl<'a> Composer<'a> {
    pub fn new(random: &'a mut Random) -> Self {
        Self { random, views: 0 }
    }

    pub fn compose(&mut self) -> Query {
        let depth = self.random.random_range(1..=3);
        self.query(depth, false)
    }

    /// What can stand after FROM.
    fn input(&mut self, depth: usize, needs_time: bool) -> Query {
        if depth == 0 {
            let table =
                ["one", "two", "latest", "versions"][self.random.random_range(0..if needs_time { 2 } else { 4 })];
            return Query { streaming: table.to_owned(), batch: table.to_owned(), ..Query::default() };
        }
        let mut query = self.query(depth, needs_time);
        query.batch = format!("({})", query.batch);
        if !needs_time && self.random.random_bool(0.25) {
            self.views += 1;
            let name = format!("part{}", self.views);
            query.views.push((name.clone(), std::mem::replace(&mut query.streaming, name)));
        } else {
            query.streaming = format!("({})", query.streaming);
        }
        query
    }

    fn query(&mut self, depth: usize, needs_time: bool) -> Query {
        let fitting: Vec<_> = OPERATORS.iter().filter(|operator| operator.keeps_time || !needs_time).collect();
        let operator = *fitting.choose(self.random).unwrap();
        let draws: Vec<_> = (0..8).map(|_| self.random.random_range(0..840)).collect();
        let (streaming, batch) = operator.template.split_once("=>").unwrap_or((operator.template, operator.template));
        let (streaming, batch) = (choose(streaming, &draws), choose(batch, &draws));
        let mut query = Query { streaming, batch, waits: operator.needs_time, ..Query::default() };
        for (place, depth) in [("$1", depth - 1), ("$2", self.random.random_range(0..depth.min(2)))] {
            if query.streaming.contains(place) {
                let input = self.input(depth, needs_time || operator.needs_time);
                (query.streaming, query.batch) =
                    (query.streaming.replace(place, &input.streaming), query.batch.replace(place, &input.batch));
                query.views.extend(input.views);
                query.waits |= input.waits;
            }
        }
        query
    }
}
