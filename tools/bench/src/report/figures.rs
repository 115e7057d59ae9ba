//! Stores the figures of every run. They are saved as they arrive, so an interrupted benchmark keeps its results.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::session::Sample;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Table {
    JobsLow,
    Intervals,
    JobsHalf,
    JobsSaturated,
    PlainLow,
    PlainHalf,
    PlainSaturated,
    PlainSustained,
    LoneEvent,
    Recovery,
    Neighbours,
    Scale,
    Groups,
    Limits,
    Memory,
    Transport,
    Nexmark,
    TpcH,
    LargeState,
    HotKey,
    Formats,
    Loading,
    Changes,
    Functions,
    Sink,
    LookUps,
    BusyLookUps,
    Subscription,
    Indexing,
}

impl Table {
    /// Each table with its name and title, in the order of the report.
    pub const ALL: [(Self, &'static str, &'static str); 29] = [
        (Self::JobsLow, "jobs-low", "Jobs at a low rate"),
        (Self::Intervals, "intervals", "The peers' commit and checkpoint intervals"),
        (Self::JobsHalf, "jobs-half", "Jobs at half of each system's capacity"),
        (Self::JobsSaturated, "jobs-saturated", "Jobs, saturated"),
        (Self::PlainLow, "plain-low", "Produce to consume at a low rate"),
        (Self::PlainHalf, "plain-half", "Produce to consume at half of the slower system's capacity"),
        (Self::PlainSaturated, "plain-saturated", "Produce to consume, saturated"),
        (Self::PlainSustained, "plain-sustained", "Produce to consume, sustained"),
        (Self::LoneEvent, "lone-event", "A lone event"),
        (Self::Nexmark, "nexmark", "Nexmark"),
        (Self::TpcH, "tpch", "TPC-H's 22 queries as views"),
        (Self::LargeState, "large-state", "State ten times the memory"),
        (Self::HotKey, "hot-key", "A hot key"),
        (Self::Formats, "formats", "An aggregate over each format"),
        (Self::Loading, "loading", "`logmill produce` of a file"),
        (Self::Changes, "changes", "Changing a running count"),
        (Self::Functions, "functions", "A running count as a processor"),
        (Self::Sink, "sink", "Into PostgreSQL"),
        (Self::LookUps, "look-ups", "A look-up by key, on one connection"),
        (Self::BusyLookUps, "busy-look-ups", "Look-ups from 16 connections, during updates"),
        (Self::Subscription, "subscription", "From an event to its result at a reader"),
        (Self::Indexing, "indexing", "The cost of an event in a keyed view"),
        (Self::Recovery, "recovery", "Recovery"),
        (Self::Neighbours, "neighbours", "A live count beside bulk work"),
        (Self::Scale, "scale", "The cost of an event"),
        (Self::Groups, "groups", "The cost of a window's groups"),
        (Self::Limits, "limits", "Overload and rest"),
        (Self::Memory, "memory", "Loads that outgrow `--memory 256MiB`"),
        (Self::Transport, "transport", "A message and its answer, on loopback"),
    ];

    fn name(self) -> &'static str {
        Self::ALL.iter().find(|(table, ..)| *table == self).expect("every table is listed").1
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    P50,
    P99,
    Pause,
    Rate,
    RatePerCpu,
    NeighbourRate,
    MemoryBefore,
    PeakMemory,
    AnonymousMemory,
    Cpu,
    CpuSeconds,
    Cost,
    CostToStore,
    CostToAggregate,
    RoundTrip,
    MessageCost,
    P50Micros,
    P99Micros,
    LookUpRate,
    EventCost,
    GroupCost,
    BytesWritten,
    Switches,
    EventSwitches,
    VoluntarySwitches,
    SystemCalls,
    Allocations,
}

impl Measure {
    pub fn title(self) -> &'static str {
        match self {
            Self::P50 => "p50, ms",
            Self::P99 => "p99, ms",
            Self::Pause => "longest wait, ms",
            Self::Rate => "1,000 events a second",
            Self::RatePerCpu => "1,000 events a CPU second",
            Self::NeighbourRate => "the other's 1,000 events a second",
            Self::MemoryBefore => "memory before, MiB",
            Self::PeakMemory => "peak memory, MiB",
            Self::AnonymousMemory => "peak anonymous memory, MiB",
            Self::Cpu => "% of a core",
            Self::CpuSeconds => "CPU seconds",
            Self::Cost => "CPU ns in all",
            Self::CostToStore => "to store",
            Self::CostToAggregate => "to aggregate",
            Self::RoundTrip => "µs",
            Self::MessageCost => "CPU µs at both ends",
            Self::P50Micros => "p50, µs",
            Self::P99Micros => "p99, µs",
            Self::LookUpRate => "1,000 look-ups a second",
            Self::EventCost => "CPU µs an event",
            Self::GroupCost => "CPU µs a group",
            Self::BytesWritten => "bytes written an event",
            Self::Switches => "context switches in 1,000 events",
            Self::EventSwitches => "context switches an event",
            Self::VoluntarySwitches => "voluntary switches an event",
            Self::SystemCalls => "system calls an event",
            Self::Allocations => "allocations an event",
        }
    }

    fn of(self, sample: &Sample) -> Option<f64> {
        match self {
            Self::P50 => Some(sample.timing.p50),
            Self::P99 => Some(sample.timing.p99),
            Self::Rate => Some(sample.timing.events / sample.timing.seconds / 1e3),
            Self::RatePerCpu => Some(sample.timing.events / sample.cpu_seconds / 1e3),
            Self::PeakMemory => Some(sample.peak_mebibytes),
            _ => None,
        }
    }
}

/// A table, a case, and a system.
pub type Row<'a> = (Table, &'a str, &'a str);

#[derive(Serialize, Deserialize)]
struct Cell {
    table: Table,
    case: String,
    system: String,
    measure: Measure,
    runs: Vec<f64>,
}

impl Cell {
    fn is(&self, row: Row<'_>, measure: Measure) -> bool {
        ((self.table, &*self.case, &*self.system), self.measure) == (row, measure)
    }
}

pub struct Figures {
    path: PathBuf,
    cells: Vec<Cell>,
}

pub fn median(runs: impl Iterator<Item = f64>) -> f64 {
    let mut runs: Vec<_> = runs.collect();
    runs.sort_by(f64::total_cmp);
    runs[runs.len() / 2].midpoint(runs[(runs.len() - 1) / 2])
}

/// Returns the distinct items in order of first appearance.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut found, item| {
        found.extend(Some(item).filter(|item| !found.contains(item)));
        found
    })
}

impl Figures {
    pub fn open(folder: &Path) -> Outcome<Self> {
        std::fs::create_dir_all(folder)?;
        let path = folder.join("figures.json");
        let cells = if path.exists() { serde_json::from_slice(&std::fs::read(&path)?)? } else { Vec::new() };
        Ok(Self { path, cells })
    }

    pub fn record(&mut self, row: Row<'_>, measure: Measure, runs: impl IntoIterator<Item = f64>) -> Outcome {
        let ((table, case, system), runs) = (row, Vec::from_iter(runs));
        if runs.is_empty() {
            return Ok(());
        }
        eprintln!("{}: {case}: {system}: {}: {}", table.name(), measure.title(), super::spread(&runs));
        match self.cells.iter_mut().find(|cell| cell.is(row, measure)) {
            Some(cell) => cell.runs = runs,
            None => self.cells.push(Cell { table, case: case.to_owned(), system: system.to_owned(), measure, runs }),
        }
        Ok(std::fs::write(&self.path, serde_json::to_vec(&self.cells)?)?)
    }

    /// Removes a table's figures, so that sizes from an earlier run are not compared with those of this run.
    pub fn forget(&mut self, table: Table) {
        self.cells.retain(|cell| cell.table != table);
    }

    pub fn record_samples(&mut self, row: Row<'_>, measures: &[Measure], samples: &[Sample]) -> Outcome {
        let runs = |measure: Measure| samples.iter().filter_map(move |sample| measure.of(sample));
        measures.iter().try_for_each(|measure| self.record(row, *measure, runs(*measure)))
    }

    pub fn runs(&self, row: Row<'_>, measure: Measure) -> Option<&[f64]> {
        self.cells.iter().find(|cell| cell.is(row, measure)).map(|cell| &cell.runs[..])
    }

    pub fn median(&self, row: Row<'_>, measure: Measure) -> Option<f64> {
        self.runs(row, measure).map(|runs| median(runs.iter().copied()))
    }

    /// Returns the table's pairs of case and system, grouped by case.
    pub fn rows(&self, table: Table) -> Vec<(&str, &str)> {
        let cells = || self.cells.iter().filter(|cell| cell.table == table);
        let cases = distinct(cells().map(|cell| &*cell.case));
        let of_case = |case| cells().filter(move |cell| cell.case == case).map(move |cell| (case, &*cell.system));
        distinct(cases.into_iter().flat_map(of_case))
    }

    pub fn measures(&self, table: Table) -> Vec<Measure> {
        distinct(self.cells.iter().filter(|cell| cell.table == table).map(|cell| cell.measure))
    }
}
