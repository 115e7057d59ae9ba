//! Runs the same random writes and queries in Logmill and in a real PostgreSQL, which must give the same answers.

mod session;
mod statements;
mod tables;

use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::session::Session;
use self::statements::{Composer, Statement};
use self::tables::{TABLES, Table, VIEWS};
use super::{connect, connect_to, run};
use crate::support::{Cluster, Server, seeds};

const STEPS: usize = 240;
const STEPS_BETWEEN_KILLS: usize = 80;

struct Comparison {
    seed: u64,
    random: Random,
    cluster: Cluster,
    logmill: Session,
    postgres: Session,
    indexes: BTreeSet<String>,
    /// Everything but the queries, for the report of a difference.
    history: Vec<String>,
    queries: usize,
    queries_with_rows: usize,
}

impl Comparison {
    async fn start(seed: u64, server: &Server) -> Self {
        let cluster = Cluster::found(1, "").await;
        let (logmill, postgres) =
            (connect(&cluster[1]).await, connect_to(&Server::postgres_url(&server.address)).await);
        run(&postgres, "SET timezone = 'UTC'; SET synchronous_commit = off").await;
        run(&postgres, "DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
        let mut history = Vec::new();
        for (number, table) in (seed..).zip(TABLES) {
            let partitions = if number.is_multiple_of(2) { 1 } else { 3 };
            run(&postgres, &table.create()).await;
            history.push(format!("{} WITH (partitions = {partitions})", table.create()));
        }
        for (view, query) in VIEWS {
            run(&postgres, &format!("CREATE VIEW {} AS {query}", view.name)).await;
            history.push(format!("CREATE MATERIALIZED VIEW {} AS {query}", view.name));
        }
        run(&logmill, &history.join("; ")).await;
        Self {
            seed,
            random: Random::seed_from_u64(seed),
            cluster,
            logmill: Session::new(logmill),
            postgres: Session::new(postgres),
            indexes: BTreeSet::new(),
            history,
            queries: 0,
            queries_with_rows: 0,
        }
    }

    /// Returns the rows of a query, or the count of rows that another statement has changed.
    async fn compare(&mut self, statement: &Statement) -> Vec<String> {
        let wanted = self.postgres.answer(statement, &statement.suffix_for_postgres).await;
        let wanted = wanted.unwrap_or_else(|error| panic!("PostgreSQL refuses {statement}: {error:?}"));
        let found = self.logmill.answer(statement, "").await;
        assert!(
            found.as_ref().is_ok_and(|found| *found == wanted),
            "{}\nseed {}: {statement}\nwanted {wanted:?}\nfound {found:?}",
            self.history.join(";\n"),
            self.seed,
        );
        wanted
    }

    async fn change(&mut self, statement: Statement) {
        self.compare(&statement).await;
        self.history.push(statement.to_string());
    }

    async fn only_in_logmill(&mut self, statement: String) {
        run(&self.logmill.client, &statement).await;
        self.history.push(statement);
    }

    async fn query(&mut self, table: &'static Table) {
        let query = Composer::new(&mut self.random, table).query();
        let rows = self.compare(&query).await;
        self.queries += 1;
        self.queries_with_rows += usize::from(!rows.is_empty());
    }

    async fn write_and_query(&mut self) {
        let table = TABLES.choose(&mut self.random).unwrap();
        if self.random.random_bool(0.6) {
            let write = Composer::new(&mut self.random, table).write();
            self.change(write).await;
        }
        self.query(table).await;
    }

    async fn query_view(&mut self) {
        let (view, _) = VIEWS.choose(&mut self.random).unwrap();
        self.only_in_logmill(format!("WAIT {}", view.name)).await;
        self.query(view).await;
        self.query(view).await;
    }

    /// Creates an index, or drops it if it exists. Queries must be right while it is being built, too.
    async fn toggle_index(&mut self, table: &Table) {
        let Some(columns) = table.indexes.choose(&mut self.random) else { return };
        let name = format!("{}_{}", table.name, columns.replace(", ", "_"));
        if self.indexes.remove(&name) {
            return self.only_in_logmill(format!("DROP INDEX {name}")).await;
        }
        self.only_in_logmill(format!("CREATE INDEX {name} ON {} ({columns})", table.name)).await;
        self.indexes.insert(name);
        if self.random.random_bool(0.5) {
            self.only_in_logmill(format!("WAIT {}", table.name)).await;
        }
    }

    /// Begins a transaction and works in it, without ending it.
    async fn open_transaction(&mut self) {
        self.change(Statement::plain("BEGIN")).await;
        self.write_and_query().await;
        self.change(Statement::plain("SAVEPOINT here")).await;
        for _ in 0..self.random.random_range(0..4) {
            self.write_and_query().await;
            if self.random.random_bool(0.2) {
                self.change(Statement::plain("ROLLBACK TO here")).await;
            }
        }
    }

    async fn kill(&mut self) {
        if self.random.random_bool(0.5) {
            self.open_transaction().await;
            run(&self.postgres.client, "ROLLBACK").await;
        }
        self.cluster[1].kill();
        self.cluster.resume_all().await;
        self.logmill = Session::new(connect(&self.cluster[1]).await);
        self.history.push("-- The node was killed.".to_owned());
    }

    async fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..4 => {
                let table = Table::all().nth(self.random.random_range(0..Table::all().count())).unwrap();
                self.toggle_index(table).await;
            }
            4..14 => {
                self.open_transaction().await;
                let end = if self.random.random_bool(0.7) { "COMMIT" } else { "ROLLBACK" };
                self.change(Statement::plain(end)).await;
            }
            14..26 => self.query_view().await,
            _ => self.write_and_query().await,
        }
    }

    async fn compare_all_rows(&mut self) {
        for table in Table::all() {
            self.only_in_logmill(format!("WAIT {}", table.name)).await;
            self.compare(&Statement::plain(&format!("SELECT * FROM {}", table.name))).await;
        }
    }
}

#[tokio::test]
async fn random_writes_and_look_ups_give_the_answers_of_postgresql() {
    let server = Server::postgres();
    for seed in seeds(0..2) {
        let mut it = Comparison::start(seed, &server).await;
        for table in TABLES.iter().chain(TABLES) {
            let upsert = Composer::new(&mut it.random, table).upsert();
            it.change(upsert).await;
        }
        for table in Table::all() {
            it.toggle_index(table).await;
        }
        for step in 1..=STEPS {
            it.step().await;
            if step.is_multiple_of(STEPS_BETWEEN_KILLS) {
                it.kill().await;
                it.compare_all_rows().await;
            }
        }
        let (queries, with_rows) = (it.queries, it.queries_with_rows);
        assert!(with_rows * 4 > queries, "seed {seed}: only {with_rows} of {queries} queries had rows");
    }
}
