//! Logmill's SQL against other systems. Random expressions and queries run there, as typed queries and as views, and
//! must give the same answers.
//!
//! `postgres.txt` says what is generated for PostgreSQL. `flink.txt` has the names that only Flink has, and `duckdb.txt`
//! the other functions. A case is a seed, and `LOGMILL_SEEDS=100..200` runs others.

#[path = "../support/basics.rs"]
#[allow(dead_code)]
mod basics;
#[path = "../support/servers.rs"]
#[allow(dead_code)]
mod servers;

mod answers;
mod grammar;
mod node;
mod peer;
mod postgres;

use std::collections::BTreeSet;

use basics::{free_address, repository, seeds, succeed, until};

use self::answers::{Answer, differs, rows_differ};
use self::grammar::{Generator, Grammar, ROWS, Table};
use self::node::Node;
use self::peer::Peer;
use self::postgres::Postgres;

const EXPRESSIONS_PER_SEED: usize = 250;
const QUERIES_PER_SEED: usize = 50;

/// So many expressions that fail for no row are computed together.
const BATCH: usize = 25;

/// An expression, with the name of its type and the reference's answer for each row.
type Case = (&'static str, String, Vec<Answer>);

fn engine(is_view: bool) -> &'static str {
    if is_view { "a view" } else { "a typed query" }
}

/// Gives what went wrong.
async fn compare(node: &mut Node, table: &Table, cases: &[Case]) -> Vec<String> {
    let (sound, failing): (Vec<_>, Vec<_>) = cases.iter().partition(|(.., answers)| answers.iter().all(Answer::is_ok));
    let mut wrong = Vec::new();
    for is_view in [false, true] {
        let mut waiting: Vec<_> = sound.chunks(BATCH).chain(failing.chunks(1)).collect();
        while let Some(batch) = waiting.pop() {
            let exprs: Vec<_> = batch.iter().map(|(_, expr, _)| expr.as_str()).collect();
            let inputs: Vec<_> = (0..ROWS).map(|row| table.values_in(exprs[0], row)).collect();
            let rows =
                if is_view { node.in_view(&exprs).await } else { node.typed(&exprs, &batch[0].2, &inputs).await };
            if batch.len() > 1 && rows.iter().any(Result::is_err) {
                waiting.extend(batch.chunks(batch.len().div_ceil(4)));
                continue;
            }
            for (at, (kind, expr, expected)) in batch.iter().enumerate() {
                // A stored row cannot tell JSON's null from SQL's.
                let is_stored_null = |text: &String| is_view && *kind == "json" && text == "null";
                let stored = |answer: &Answer| answer.clone().map(|value| value.filter(|text| !is_stored_null(text)));
                let ours = |row: usize| rows[row].clone().map(|values| values[at].clone());
                let Some(row) = (0..ROWS).find(|row| differs(kind, &ours(*row), &stored(&expected[*row]))) else {
                    continue;
                };
                let (engine, values, ours, theirs) =
                    (engine(is_view), table.values_in(expr, row), ours(row), &expected[row]);
                wrong.push(format!("{expr}\n  with {values}\n  {engine} gives {ours:?}, and the reference {theirs:?}"));
            }
        }
    }
    wrong
}

async fn check_expressions(
    node: &mut Node,
    postgres: &Postgres,
    table: &Table,
    generator: &mut Generator<'_>,
) -> Vec<String> {
    let (mut cases, mut wrong) = (Vec::new(), Vec::new());
    while cases.len() + wrong.len() < EXPRESSIONS_PER_SEED {
        let (kind, expr) = generator.expression();
        match postgres.expected(&expr).await {
            Ok(answers) => cases.extend(answers.map(|answers| (kind, expr, answers))),
            Err(error) => wrong.push(format!("{expr}\n  PostgreSQL refuses it: {error}")),
        }
    }
    [wrong, compare(node, table, &cases).await].concat()
}

async fn check_queries(node: &mut Node, postgres: &Postgres, _: &Table, generator: &mut Generator<'_>) -> Vec<String> {
    let mut wrong = Vec::new();
    for _ in 0..QUERIES_PER_SEED {
        let (query, runs_as_view) = generator.query();
        let (width, expected) = match postgres.expected_rows(&query).await {
            Ok(expected) => expected,
            Err(error) => {
                wrong.push(format!("{query}\n  PostgreSQL refuses it: {error}"));
                continue;
            }
        };
        for is_view in [false].into_iter().chain(runs_as_view.then_some(true)) {
            let difference = match node.rows(&query, width, is_view).await {
                Ok(rows) => rows_differ(rows, expected.clone()),
                Err(error) => Some(format!("fails: {error}")),
            };
            wrong.extend(difference.map(|it| format!("{query}\n  {} {it}", engine(is_view))));
        }
    }
    wrong
}

/// Prints them at once, since a long run may be stopped early. Returns how many there are.
fn report(seed: u64, wrong: &[String]) -> usize {
    wrong.iter().for_each(|it| println!("seed {seed}: {it}"));
    wrong.len()
}

async fn with_postgres(check: impl AsyncFn(&mut Node, &Postgres, &Table, &mut Generator<'_>) -> Vec<String>) {
    let (grammar, server, mut wrong) = (Grammar::read("postgres"), Postgres::start(), 0);
    for seed in seeds(0..6) {
        let mut generator = grammar.generator(seed);
        let table = generator.table("value", ROWS);
        let others = [("a", "", 12), ("b", "", 8), ("c", ", PRIMARY KEY (id)", 4)];
        let others = others.map(|(name, key, rows)| generator.table("row", rows).statements(name, key));
        let statements = [&table.statements("t", ""), others.as_flattened()].concat();
        let (mut node, postgres) =
            (Node::with_tables(&statements).await, Postgres::with_tables(&server, &statements).await);
        wrong += report(seed, &check(&mut node, &postgres, &table, &mut generator).await);
        node.close().await;
    }
    assert_eq!(wrong, 0, "so many answers are wrong");
}

/// Each seed tries each template once.
async fn with_peer(name: &str, program: &str, usual: std::ops::Range<u64>) {
    let (grammar, mut peer, mut wrong) = (Grammar::read(name), Peer::start(program), 0);
    grammar.section("setup").iter().for_each(|statement| drop(peer.ask(statement).unwrap()));
    for seed in seeds(usual) {
        let mut generator = grammar.generator(seed);
        let (table, exprs) = (generator.table("value", ROWS), generator.each_expression());
        let texts: Vec<_> = exprs.iter().map(|(_, expr)| expr.as_str()).collect();
        let answers: Vec<_> = texts.chunks(BATCH).flat_map(|batch| peer.expected(&table, batch)).collect();
        let cases: Vec<_> =
            exprs.into_iter().zip(answers).map(|((kind, expr), answers)| (kind, expr, answers)).collect();
        let refused = cases.iter().filter(|(.., answers)| answers.iter().all(Answer::is_err));
        let refused: Vec<_> =
            refused.map(|(_, expr, answers)| format!("{expr}\n  is refused: {:?}", answers[0])).collect();
        let mut node = Node::with_tables(&table.statements("t", "")).await;
        for expr in grammar.section("typed_only") {
            let expected = peer.expected(&table, &[expr]).remove(0);
            let ours =
                node.typed(&[expr], &expected, &vec![String::new(); ROWS]).await.remove(0).map(|mut row| row.remove(0));
            assert!(!differs("inexact", &ours, &expected[0]), "{expr} gives {ours:?}, and not {:?}", expected[0]);
        }
        wrong += report(seed, &refused) + report(seed, &compare(&mut node, &table, &cases).await);
        node.close().await;
    }
    assert_eq!(wrong, 0, "so many answers are wrong");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_expressions_give_the_answers_of_postgresql() {
    with_postgres(check_expressions).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_queries_give_the_answers_of_postgresql() {
    with_postgres(check_queries).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it needs a JVM"]
async fn names_that_only_flink_has_give_the_answers_of_flink() {
    with_peer("flink", "flink-sql", 0..3).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_other_functions_give_the_answers_of_duckdb() {
    with_peer("duckdb", "duckdb-sql", 0..3).await;
}

#[test]
fn each_function_is_compared_with_another_system() {
    let grammars = ["postgres", "flink", "duckdb"].map(Grammar::read);
    let compared: BTreeSet<_> = grammars.iter().flat_map(Grammar::words).collect();
    let missing: Vec<_> = logmill_sql::function_names().into_iter().filter(|name| !compared.contains(*name)).collect();
    assert!(missing.is_empty(), "these are in no template: {}", missing.join(" "));
}
