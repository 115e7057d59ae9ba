//! Lets the engines take turns at each query of a suite, checks their answers against each other, and records figures.

use super::duckdb::{self, DuckDb};
use super::engines::{Engine, Run};
use super::inputs::{Generator, Inputs};
use super::{Query, TRIVIAL, Table};
use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{self, Figures, Measure, Row};
use crate::session::{DUCKDB, FLINK, LOGMILL};
use crate::systems::Peer;
use crate::{Args, Outcome};

/// The name in the results of a second Logmill node, whose input is shorter.
pub const SHORT_RUN: &str = "Logmill, a tenth of the events";

/// A run must take this many times the CPU of starting a job. In a shorter one, that cost's noise decides the figure.
const SHORTEST_RUN: f64 = 4.0;

pub struct Suite {
    pub table: report::Table,
    pub tables: &'static [Table],
    pub queries: Vec<Query>,
    pub generator: Generator,
    pub events: u64,
    pub logmill_flags: &'static [&'static str],
    pub flink_settings: String,
    /// The heap that Flink needs, if its state is on the heap.
    pub flink_heap_mebibytes: Option<u64>,
}

/// An engine with one of its settings.
struct Entrant {
    name: &'static str,
    /// The engine's position among the engines. Flink's entrants share one.
    engine: usize,
    settings: String,
    events: u64,
    /// The CPU time of starting and ending a job.
    overhead: f64,
}

struct Contest<'a> {
    suite: &'a Suite,
    driver: Program,
    engines: Vec<Engine>,
    entrants: Vec<Entrant>,
}

/// Returns the name of a Nexmark query's case in the results. Runs of different lengths are thus never compared.
pub fn nexmark_case(query: &str, events: u64) -> String {
    format!("{query}, {events} events")
}

/// Returns the number of events in a name that `nexmark_case` made.
pub fn nexmark_events(case: &str) -> Option<u64> {
    case.split_once(", ")?.1.strip_suffix(" events")?.parse().ok()
}

impl Suite {
    pub async fn run(mut self, args: &Args, figures: &mut Figures) -> Outcome {
        self.queries.retain(|query| args.queries.is_empty() || args.queries.iter().any(|name| name == query.name));
        if self.queries.is_empty() {
            return Ok(());
        }
        let mut contest = Contest::start(&self, args).await?;
        contest.warm_up().await?;
        for query in &self.queries {
            let runs = contest.take_turns(query, args.repeats).await?;
            contest.check(query, &runs)?;
            let case = if self.is_nexmark() { nexmark_case(query.name, self.events) } else { query.name.to_owned() };
            for (entrant, runs) in contest.entrants.iter().zip(&runs) {
                entrant.record(figures, (self.table, &case, entrant.name), runs)?;
            }
        }
        Ok(())
    }

    fn is_nexmark(&self) -> bool {
        self.table == report::Table::Nexmark
    }
}

impl<'a> Contest<'a> {
    /// Starts the engines, and loads their inputs.
    async fn start(suite: &'a Suite, args: &Args) -> Outcome<Self> {
        let mut contest = Self { suite, driver: Program::driver()?, engines: Vec::new(), entrants: Vec::new() };
        let node = async || Logmill::start_with(1, suite.logmill_flags).await.map(|node| Engine::Logmill(node.into()));
        let (events, inputs) = (suite.events, Inputs::write(suite.generator, suite.events)?);
        contest.add(node().await?, (&inputs, events), [(LOGMILL, String::new())]).await?;
        if suite.is_nexmark() {
            let short = Inputs::write(suite.generator, events / 10)?;
            contest.add(node().await?, (&short, events / 10), [(SHORT_RUN, String::new())]).await?;
        }
        if args.includes(Peer::DuckDb) && suite.queries.iter().any(|query| duckdb::QUERIES.contains(&query.name)) {
            contest.add(Engine::DuckDb(DuckDb::start()?.into()), (&inputs, events), [(DUCKDB, String::new())]).await?;
        }
        let flinks = [
            args.includes(Peer::Flink).then_some(Peer::Flink),
            args.peers.contains(&Peer::FlinkEachSecond).then_some(Peer::FlinkEachSecond),
        ];
        if flinks.iter().any(Option::is_some) {
            let flink = Engine::Flink(Program::flink_sql(suite.flink_heap_mebibytes)?.into(), Kafka::start(1, "")?);
            let entrant = |peer: Peer| (peer.name(), format!("{} {}", suite.flink_settings, peer.settings()));
            contest.add(flink, (&inputs, events), flinks.into_iter().flatten().map(entrant)).await?;
        }
        Ok(contest)
    }

    async fn add(
        &mut self,
        mut engine: Engine,
        (inputs, events): (&Inputs, u64),
        entrants: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Outcome {
        engine.load(&mut self.driver, self.suite.tables, inputs).await?;
        for (name, settings) in entrants {
            self.entrants.push(Entrant { name, engine: self.engines.len(), settings, events, overhead: f64::MAX });
        }
        self.engines.push(engine);
        Ok(())
    }

    async fn run(&mut self, entrant: usize, query: &Query) -> Outcome<Run> {
        let Entrant { name, engine, settings, .. } = &self.entrants[entrant];
        let run = self.engines[*engine].run(&mut self.driver, self.suite.tables, query, settings).await;
        run.map_err(|cause| format!("{} on {name}: {cause}", query.name).into())
    }

    /// Gives Flink's JVM an untimed query of Nexmark, and then measures each entrant's cost of starting a job.
    async fn warm_up(&mut self) -> Outcome {
        let suite = self.suite;
        let flink = self.entrants.iter().position(|entrant| entrant.name.starts_with(FLINK));
        if let Some(flink) = flink.filter(|_| suite.is_nexmark()) {
            self.run(flink, &suite.queries[0]).await?;
        }
        for at in (0..self.entrants.len()).cycle().take(2 * self.entrants.len()) {
            let cpu_seconds = self.run(at, &TRIVIAL).await?.cpu_seconds;
            self.entrants[at].overhead = self.entrants[at].overhead.min(cpu_seconds);
        }
        Ok(())
    }

    /// Returns each entrant's runs. The entrants alternate, so that a drift in the machine's speed affects them all.
    async fn take_turns(&mut self, query: &Query, repeats: u32) -> Outcome<Vec<Vec<Run>>> {
        let mut runs: Vec<_> = self.entrants.iter().map(|_| Vec::new()).collect();
        for _ in 0..repeats {
            for (at, runs) in runs.iter_mut().enumerate() {
                if self.entrants[at].name != DUCKDB || duckdb::QUERIES.contains(&query.name) {
                    runs.push(self.run(at, query).await?);
                }
            }
        }
        Ok(runs)
    }

    /// Fails unless every answer has rows, and all runs over the same events have the same answer.
    fn check(&self, query: &Query, runs: &[Vec<Run>]) -> Outcome {
        let by_entrant = self.entrants.iter().zip(runs);
        let answers: Vec<_> =
            by_entrant.flat_map(|(it, runs)| runs.iter().map(|run| (it.name, it.events, &run.answer))).collect();
        let is_wrong = answers.iter().any(|(_, events, answer)| {
            answer.rows == 0 || answers.iter().any(|(_, other_events, other)| events == other_events && answer != other)
        });
        match is_wrong {
            true => Err(format!("{} has these answers, by system and events: {answers:?}", query.name).into()),
            false => Ok(()),
        }
    }
}

impl Entrant {
    fn record(&self, figures: &mut Figures, row: Row<'_>, runs: &[Run]) -> Outcome {
        let (events, thousands) = (self.events as f64, self.events as f64 / 1e3);
        if runs.iter().all(|run| run.cpu_seconds > SHORTEST_RUN * self.overhead) {
            let rates = runs.iter().map(|run| thousands / (run.cpu_seconds - self.overhead));
            figures.record(row, Measure::RatePerCpu, rates)?;
        } else {
            let (query, name, overhead) = (row.1, self.name, self.overhead);
            eprintln!("{query}: {name}: too short to measure its CPU, since a job's start takes {overhead:.2} s");
        }
        figures.record(row, Measure::Rate, runs.iter().map(|run| thousands / run.seconds))?;
        figures.record(row, Measure::PeakMemory, runs.iter().map(|run| run.peak_mebibytes))?;
        let counts = || runs.iter().filter_map(|run| run.counts);
        figures.record(row, Measure::BytesWritten, counts().map(|counts| counts.bytes_written as f64 / events))?;
        figures.record(row, Measure::Switches, counts().map(|counts| counts.context_switches as f64 / thousands))
    }
}
