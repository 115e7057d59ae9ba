//! Logmill's SQL against a real PostgreSQL. Random expressions and queries run there, as typed queries and as views, and
//! must give the same answers.
//!
//! `grammar.txt` says what is generated. A case is a seed, and `LOGMILL_SEEDS=100..200` runs others.

#[path = "../support/basics.rs"]
#[allow(dead_code)]
mod basics;
#[path = "../support/servers.rs"]
#[allow(dead_code)]
mod servers;

mod answers;
mod engines;
mod grammar;

use basics::{free_address, repository, seeds, succeed, until};

use self::answers::{Answer, differs, rows_differ};
use self::engines::{Engines, ROWS};
use self::grammar::{Generator, Grammar};

const EXPRESSIONS_PER_SEED: usize = 250;
const QUERIES_PER_SEED: usize = 25;

/// So many expressions that fail for no row are computed together.
const BATCH: usize = 25;

/// Gives what went wrong.
async fn check_expressions(engines: &mut Engines, generator: &mut Generator<'_>) -> Vec<String> {
    let (mut cases, mut wrong) = (Vec::new(), Vec::new());
    for _ in 0..EXPRESSIONS_PER_SEED {
        let (kind, expr) = generator.expression();
        match engines.expected(&expr).await {
            Ok(Some(answers)) => cases.push((kind, expr, answers)),
            Ok(None) => {}
            Err(error) => wrong.push(format!("{expr}\n  PostgreSQL refuses it: {error}")),
        }
    }
    assert!(cases.len() > EXPRESSIONS_PER_SEED * 3 / 4, "too few can be compared: {wrong:#?}");
    let (sound, failing): (Vec<_>, Vec<_>) = cases.iter().partition(|(.., answers)| answers.iter().all(Answer::is_ok));
    for is_view in [false, true] {
        let mut waiting: Vec<_> = sound.chunks(BATCH).chain(failing.chunks(1)).collect();
        while let Some(batch) = waiting.pop() {
            let exprs: Vec<_> = batch.iter().map(|(_, expr, _)| expr.as_str()).collect();
            let rows = if is_view { engines.in_view(&exprs).await } else { engines.typed(&exprs, &batch[0].2).await };
            if batch.len() > 1 && rows.iter().any(Result::is_err) {
                waiting.extend(batch.chunks(batch.len().div_ceil(4)));
                continue;
            }
            for (at, (kind, expr, expected)) in batch.iter().enumerate() {
                let ours = |row: usize| rows[row].clone().map(|values| values[at].clone());
                let Some(row) = (0..ROWS).find(|row| differs(kind, &ours(*row), &expected[*row])) else { continue };
                let (engine, values) = (if is_view { "a view" } else { "a typed query" }, engines.values_in(expr, row));
                wrong.push(format!(
                    "{expr}\n  with {values}\n  {engine} gives {:?}, and PostgreSQL {:?}",
                    ours(row),
                    expected[row]
                ));
            }
        }
    }
    wrong
}

async fn check_queries(engines: &mut Engines, generator: &mut Generator<'_>) -> Vec<String> {
    let mut wrong = Vec::new();
    for _ in 0..QUERIES_PER_SEED {
        let (query, runs_as_view) = generator.query();
        let (width, expected) = match engines.expected_rows(&query).await {
            Ok(expected) => expected,
            Err(error) => {
                wrong.push(format!("{query}\n  PostgreSQL refuses it: {error}"));
                continue;
            }
        };
        for is_view in [false].into_iter().chain(runs_as_view.then_some(true)) {
            let difference = match engines.rows(&query, width, is_view).await {
                Ok(rows) => rows_differ(rows, expected.clone()),
                Err(error) => Some(format!("fails: {error}")),
            };
            wrong.extend(
                difference.map(|it| format!("{query}\n  {} {it}", if is_view { "a view" } else { "a typed query" })),
            );
        }
    }
    wrong
}

async fn run_seeds(check: impl AsyncFn(&mut Engines, &mut Generator<'_>) -> Vec<String>) {
    let (grammar, server, mut wrong) = (Grammar::read(), Engines::start_postgres(), Vec::new());
    for seed in seeds(0..6) {
        let mut generator = grammar.generator(seed);
        let mut engines = Engines::with_tables(&server, &mut generator).await;
        wrong.extend(check(&mut engines, &mut generator).await.into_iter().map(|it| format!("seed {seed}: {it}")));
        engines.close().await;
    }
    assert!(wrong.is_empty(), "{} answers are wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_expressions_give_the_answers_of_postgresql() {
    run_seeds(check_expressions).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_queries_give_the_answers_of_postgresql() {
    run_seeds(check_queries).await;
}
