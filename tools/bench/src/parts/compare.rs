//! Runs every workload on every system in turn: saturated, at half of that rate, and at a low rate.

use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{Figures, Measure, Table, median};
use crate::session::{Brokers, Job, Load, Sample, Session, System};
use crate::tuning::{self, LINGER_AT_HIGH_RATE, Tuning};
use crate::{Args, Outcome};

/// The warm-up rate. It is high because a JVM compiles a path only after thousands of requests or commits.
const WARM_UP_RATE: u64 = 4000;

struct Comparison<'a> {
    args: &'a Args,
    figures: &'a mut Figures,
    driver: Program,
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let mut comparison = Comparison { args, figures, driver: Program::driver()? };
    let (plain, jobs): (Vec<_>, Vec<_>) = args.jobs.iter().partition(|job| job.is_plain());
    for nodes in &args.nodes {
        let logmill = Logmill::start(*nodes).await?;
        comparison.measure(System::Logmill(logmill.client.clone()), &logmill.brokers, &args.jobs).await?;
        drop(logmill);
        if !args.no_peer {
            let kafka = Kafka::start(*nodes, "")?;
            comparison.measure(System::Kafka { syncs: false }, &kafka.brokers, &plain).await?;
            comparison.measure(System::Kafka { syncs: true }, &kafka.brokers, &plain).await?;
            // Each peer is stopped after its measurements. Flink leaks admin clients, which spin without brokers.
            comparison.measure(System::Streams(&mut Program::streams()?), &kafka.brokers, &jobs).await?;
            comparison.measure(System::Flink(&mut Program::flink()?), &kafka.brokers, &jobs).await?;
        }
    }
    Ok(())
}

impl Comparison<'_> {
    async fn measure(&mut self, mut system: System<'_>, brokers: &Brokers, jobs: &[Job]) -> Outcome {
        let (Some(first), loads) = (jobs.first(), &self.args.loads) else { return Ok(()) };
        let intervals: &[u32] = match system {
            System::Streams(_) => &tuning::STREAMS_INTERVALS,
            System::Flink(_) => &tuning::FLINK_INTERVALS,
            _ => &[],
        };
        if loads.iter().any(|load| *load != Load::Low) {
            for job in jobs {
                self.at_high_rates(&mut system, brokers, *job).await?;
            }
        }
        if loads.contains(&Load::Low) {
            let mut interval = intervals.last().copied().unwrap_or_default();
            self.warm_up(&mut system, brokers, *first, interval).await?;
            if !intervals.is_empty() {
                interval = self.best_interval(&mut system, brokers, intervals).await?;
            }
            for job in jobs {
                let samples = self.at_low_rate(&mut system, brokers, *job, interval, self.args.repeats).await?;
                let table = if job.is_plain() { Table::PlainLow } else { Table::JobsLow };
                let row = (table, &*job.case(brokers.nodes), system.name());
                self.figures.record_samples(row, &[Measure::P50, Measure::P99], &samples)?;
            }
        }
        Ok(())
    }

    async fn warm_up(&mut self, system: &mut System<'_>, brokers: &Brokers, job: Job, interval: u32) -> Outcome {
        let mut session =
            Session::open((&mut self.driver, system, brokers), job, Tuning::Latency(interval), "").await?;
        session.warm_up(2 * self.args.warm_up, |session| session.run_at_low_rate(brokers, WARM_UP_RATE, 3))?;
        session.close().await
    }

    /// Returns the interval that gives the running count its lowest median latency.
    async fn best_interval(&mut self, system: &mut System<'_>, brokers: &Brokers, intervals: &[u32]) -> Outcome<u32> {
        let mut best = (f64::MAX, 0);
        for interval in intervals {
            let samples = self.at_low_rate(system, brokers, Job::Count, *interval, 1).await?;
            let name = format!("{}, every {interval} ms", system.name());
            let row = (Table::Intervals, &*Job::Count.case(brokers.nodes), &*name);
            self.figures.record_samples(row, &[Measure::P50, Measure::P99], &samples)?;
            if samples[0].timing.p50 < best.0 {
                best = (samples[0].timing.p50, *interval);
            }
        }
        Ok(best.1)
    }

    async fn at_low_rate(
        &mut self,
        system: &mut System<'_>,
        brokers: &Brokers,
        job: Job,
        interval: u32,
        repeats: u32,
    ) -> Outcome<Vec<Sample>> {
        let (rate, seconds) = (self.args.low_rate(brokers.nodes), self.args.seconds);
        let mut session =
            Session::open((&mut self.driver, system, brokers), job, Tuning::Latency(interval), "").await?;
        session.warm_up(self.args.warm_up / 4, |session| session.run_at_low_rate(brokers, rate, 1))?;
        let samples = (0..repeats).map(|_| session.run_at_low_rate(brokers, rate, seconds)).collect::<Outcome<_>>()?;
        session.close().await.map(|()| samples)
    }

    async fn at_high_rates(&mut self, system: &mut System<'_>, brokers: &Brokers, job: Job) -> Outcome {
        let (name, case, repeats) = (system.name(), job.case(brokers.nodes), 0..self.args.repeats);
        let events = match job {
            Job::Small => self.args.events * 2,
            Job::Large => self.args.events / 2,
            _ => self.args.events,
        } / brokers.nodes.min(2);
        let mut session = Session::open((&mut self.driver, system, brokers), job, Tuning::Throughput, "").await?;
        session.warm_up(self.args.warm_up, |session| session.run(brokers, events, None, LINGER_AT_HIGH_RATE))?;
        let mut run = |events, rate| session.run(brokers, events, rate, LINGER_AT_HIGH_RATE);
        let saturated = repeats.clone().map(|_| run(events, None)).collect::<Outcome<Vec<_>>>()?;
        let rate = median(saturated.iter().map(|sample| sample.events / sample.timing.seconds)) as u64 / 2;
        let halves = repeats.filter(|_| self.args.loads.contains(&Load::Half));
        let half = halves.map(|_| run(rate * self.args.seconds, Some(rate))).collect::<Outcome<Vec<_>>>()?;
        session.close().await?;

        use Measure::*;
        let tables = match job.is_plain() {
            true => [Table::PlainSaturated, Table::PlainHalf],
            false => [Table::JobsSaturated, Table::JobsHalf],
        };
        self.figures.record_samples((tables[0], &case, name), &[Rate, RatePerCpu, PeakMemory, P99], &saturated)?;
        self.figures.record_samples((tables[1], &case, name), &[Rate, P50, P99], &half)
    }
}
