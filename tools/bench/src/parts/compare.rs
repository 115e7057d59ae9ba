//! Lets the systems take turns at every workload: saturated, at half of that rate, sustained, and at a low rate.

use crate::logmill::Logmill;
use crate::report::Measure::{P50, P99, PeakMemory, Rate, RatePerCpu};
use crate::report::{Figures, Table};
use crate::session::{Brokers, Job, Load, Sample, Session};
use crate::systems::{Entrant, Peer, Systems};
use crate::tuning::{self, LINGER_AT_HIGH_RATE, Tuning};
use crate::{Args, Outcome};

/// The warm-up rate. It is high because a JVM compiles a path only after thousands of requests or commits.
const WARM_UP_RATE: u64 = 4000;

const BROKERS: &[Peer] = &[Peer::Kafka, Peer::KafkaFsync];
const PROCESSORS: &[Peer] = &[Peer::Streams, Peer::Flink, Peer::FlinkEachSecond];
const PROCESSORS_FOR_LATENCY: &[Peer] = &[Peer::Streams, Peer::Flink];

struct Comparison<'a> {
    args: &'a Args,
    figures: &'a mut Figures,
    systems: Systems,
    nodes: u64,
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (plain, jobs): (Vec<_>, Vec<_>) = args.jobs.iter().partition(|job| job.is_plain());
    let has = |load| args.loads.contains(&load);
    for nodes in args.nodes.iter().copied() {
        let systems = Systems::beside(Logmill::start(nodes).await?, "")?;
        let mut comparison = Comparison { args, figures, systems, nodes };
        for job in plain.iter().chain(&jobs).copied() {
            if has(Load::Saturated) || has(Load::Half) {
                comparison.at_high_rates(job).await?;
            }
            if has(Load::Sustained) && job.is_plain() {
                comparison.sustained(job).await?;
            }
        }
        if has(Load::Low) {
            comparison.at_low_rate(&plain, BROKERS).await?;
            comparison.at_low_rate(&jobs, PROCESSORS_FOR_LATENCY).await?;
        }
    }
    Ok(())
}

impl Comparison<'_> {
    async fn at_high_rates(&mut self, job: Job) -> Outcome {
        let (args, events, case) = (self.args, self.saturating_events(job), job.case(self.nodes));
        let work = |session: &mut Session, brokers: &Brokers, warm_up| {
            let saturate = |session: &mut Session| session.run(brokers, events, None, LINGER_AT_HIGH_RATE);
            session.warm_up(warm_up, saturate)?;
            let saturated = saturate(session)?;
            let rate = (saturated.timing.events / saturated.timing.seconds) as u64 / 2;
            let at_half = || session.run(brokers, rate * args.seconds, Some(rate), LINGER_AT_HIGH_RATE);
            Ok((saturated, (args.loads.contains(&Load::Half) && !job.is_plain()).then(at_half).transpose()?))
        };
        let table = if job.is_plain() { Table::PlainSaturated } else { Table::JobsSaturated };
        for (name, turns) in self.systems.rounds(args, job, &tuned_for_throughput(args, job), work).await? {
            let (saturated, half): (Vec<_>, Vec<_>) = turns.into_iter().unzip();
            let half: Vec<_> = half.into_iter().flatten().collect();
            self.figures.record_samples((table, &case, name), &[Rate, RatePerCpu, PeakMemory, P99], &saturated)?;
            self.figures.record_samples((Table::JobsHalf, &case, name), &[Rate, P50, P99], &half)?;
        }
        if job.is_plain() && args.loads.contains(&Load::Half) { self.at_the_same_rate(job).await } else { Ok(()) }
    }

    /// Runs Logmill and Kafka at half of the saturated rate of the slower one.
    async fn at_the_same_rate(&mut self, job: Job) -> Outcome {
        let (args, case) = (self.args, job.case(self.nodes));
        let entrants = Entrant::with_peers(args, &[Peer::Kafka]).into_iter().map(|it| (it, Tuning::Throughput));
        let entrants: Vec<_> = entrants.collect();
        let capacity =
            |(entrant, _): &(Entrant, _)| self.figures.median((Table::PlainSaturated, &case, entrant.name()), Rate);
        let rate = (entrants.iter().filter_map(capacity).fold(f64::MAX, f64::min) * 1e3 / 2.0) as u64;
        let work = |session: &mut Session, brokers: &Brokers, warm_up| {
            session.warm_up(warm_up, |session| session.run(brokers, rate, Some(rate), LINGER_AT_HIGH_RATE))?;
            session.run(brokers, rate * args.seconds, Some(rate), LINGER_AT_HIGH_RATE)
        };
        for (name, samples) in self.systems.rounds(args, job, &entrants, work).await? {
            self.figures.record_samples((Table::PlainHalf, &case, name), &[Rate, P50, P99], &samples)?;
        }
        Ok(())
    }

    /// A short run leaves Kafka's records in the page cache. This one is long enough for them to go to the disk.
    async fn sustained(&mut self, job: Job) -> Outcome {
        let (args, events) = (self.args, self.saturating_events(job));
        let work = |session: &mut Session, brokers: &Brokers, warm_up| {
            session.warm_up(warm_up, |session| session.run(brokers, events, None, LINGER_AT_HIGH_RATE))?;
            session.sustain(brokers, args.sustained_seconds)
        };
        let case = format!("{}, {} s", job.case(self.nodes), args.sustained_seconds);
        for (name, samples) in self.systems.rounds(args, job, &tuned_for_throughput(args, job), work).await? {
            let row = (Table::PlainSustained, &*case, name);
            self.figures.record_samples(row, &[Rate, RatePerCpu, PeakMemory], &samples)?;
        }
        Ok(())
    }

    fn saturating_events(&self, job: Job) -> u64 {
        let on_one_node = match job {
            Job::Small => self.args.events * 2,
            Job::Large => self.args.events / 2,
            _ => self.args.events,
        };
        on_one_node / self.nodes.min(2)
    }

    async fn at_low_rate(&mut self, jobs: &[Job], peers: &[Peer]) -> Outcome {
        let (Some(first), args) = (jobs.first(), self.args) else { return Ok(()) };
        let mut entrants = Vec::new();
        for entrant in Entrant::with_peers(args, peers) {
            let tuning = self.tune_for_latency(&entrant, *first).await?;
            entrants.push((entrant, tuning));
        }
        for job in jobs {
            let work = |session: &mut Session, brokers: &Brokers, _| run_at_low_rate(args, session, brokers);
            let table = if job.is_plain() { Table::PlainLow } else { Table::JobsLow };
            for (name, samples) in self.systems.rounds(args, *job, &entrants, work).await? {
                self.figures.record_samples((table, &job.case(self.nodes), name), &[P50, P99], &samples)?;
            }
        }
        Ok(())
    }

    /// Warms a system up with `job`, and finds the interval that gives the running count its lowest median latency.
    async fn tune_for_latency(&mut self, entrant: &Entrant, job: Job) -> Outcome<Tuning> {
        let intervals: &[u32] = match entrant {
            Entrant::Peer(Peer::Streams) => &tuning::STREAMS_INTERVALS,
            Entrant::Peer(Peer::Flink) => &tuning::FLINK_INTERVALS,
            _ => &[],
        };
        let (args, mut best) = (self.args, (f64::MAX, Tuning::Latency(intervals.last().copied().unwrap_or_default())));
        let warm_up = |session: &mut Session, brokers: &Brokers| {
            session.warm_up(2 * args.warm_up, |session| session.run_at_low_rate(brokers, WARM_UP_RATE, 3))
        };
        self.systems.turn(entrant, (job, best.1), warm_up).await?;
        for interval in intervals {
            let tuning = Tuning::Latency(*interval);
            let work = |session: &mut Session, brokers: &Brokers| run_at_low_rate(args, session, brokers);
            let sample = self.systems.turn(entrant, (Job::Count, tuning), work).await?;
            let name = format!("{}, every {interval} ms", entrant.name());
            let row = (Table::Intervals, &*Job::Count.case(self.nodes), &*name);
            self.figures.record_samples(row, &[P50, P99], &[sample])?;
            if sample.timing.p50 < best.0 {
                best = (sample.timing.p50, tuning);
            }
        }
        Ok(best.1)
    }
}

fn tuned_for_throughput(args: &Args, job: Job) -> Vec<(Entrant, Tuning)> {
    let entrants = Entrant::with_peers(args, if job.is_plain() { BROKERS } else { PROCESSORS });
    entrants.into_iter().map(|entrant| (entrant, Tuning::Throughput)).collect()
}

fn run_at_low_rate(args: &Args, session: &mut Session, brokers: &Brokers) -> Outcome<Sample> {
    let rate = args.low_rate(brokers.nodes);
    session.warm_up(args.warm_up / 4, |session| session.run_at_low_rate(brokers, rate, 1))?;
    session.run_at_low_rate(brokers, rate, args.seconds)
}
