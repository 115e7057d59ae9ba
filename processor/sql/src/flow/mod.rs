//! Runs a job's [`Graph`] in one task.
//!
//! Rows go through the operators a piece at a time, those nearest the output first, so little waits between them. When
//! a step is full the rest is stored as a backlog, and the task takes no more input until that is done. A watermark
//! passes an operator only once its backlog and its due timers are out.

mod backlog;
mod calculator;
mod exchange;
mod input;
mod operators;
mod rows;
mod stage;
mod store;
mod writer;

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_engine::Stop;
use logmill_runtime::{Encoder, InputRecord, InputRules, LatenessFilter, Pipeline, Rules, StepBuilder, Timers};
use logmill_types::registry::Registry;
use logmill_types::time::{BEGINNING, END, Millis, shifted};
use logmill_types::{Error, Result};

use self::exchange::Exchange;
use self::input::Input;
use self::operators::{Operator, Output};
use self::rows::Rows;
use self::stage::Stage;
pub(crate) use self::store::GraphMover;
use self::writer::Writer;
pub(crate) use self::writer::hash_as_cells;
use crate::cell::{self, columns};
use crate::functions::StepClock;
use crate::plan::graph::{Graph, Op, Route};
use crate::table::Encoding;

/// How a node's output goes on.
#[derive(Clone)]
struct Link {
    /// Each is a node and its port. If there are several, the route is local.
    readers: Vec<(usize, usize)>,
    route: Route,
    /// Its rows are sent in the step that reads their records, so the tasks' own signals are its watermark.
    is_direct: bool,
    /// An operator after it waits for event time, and not only for the end of the input.
    needs_time: bool,
    /// How far its watermark is behind the job's, once all that is due is done.
    lag: Millis,
    watermark: Millis,
}

pub(crate) struct Flow {
    graph: Graph,
    clock: StepClock,
    inputs: Vec<Input>,
    /// By node, until [`Pipeline::open`] makes them stages.
    operators: Vec<(usize, Box<dyn Operator>)>,
    stages: BTreeMap<usize, Stage>,
    /// For each node but the last, which is the writer.
    links: Vec<Link>,
    exchange: Exchange,
    writer: Writer,
    /// The last step ended with work left.
    is_behind: bool,
}

fn links(graph: &Graph) -> Vec<Link> {
    let unused = Link {
        readers: Vec::new(),
        route: Route::Local,
        is_direct: false,
        needs_time: false,
        lag: 0,
        watermark: BEGINNING,
    };
    let mut links = vec![unused; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        let lag = node.inputs.iter().map(|input| links[input.node].lag).max().unwrap_or(graph.options.grace);
        (links[id].lag, links[id].is_direct) = (lag + node.op.lag(), graph.is_direct(id));
    }
    links[graph.nodes.len() - 1].needs_time = graph.view_time.is_some();
    for (to, node) in graph.nodes.iter().enumerate().rev() {
        let needs_time = links[to].needs_time || node.op.waits_for_watermark();
        for (port, input) in node.inputs.iter().enumerate() {
            let link = &mut links[input.node];
            link.readers.push((to, port));
            (link.route, link.needs_time) = (input.route, link.needs_time || needs_time);
        }
    }
    links.pop();
    links
}

impl Flow {
    pub fn new(graph: Graph) -> Result<Self> {
        let Some(write) = graph.write() else {
            return Err(Error::internal("the plan does not end by writing"));
        };
        let clock = StepClock::default();
        let middle = graph.nodes.iter().enumerate().filter(|(_, node)| !matches!(node.op, Op::Scan(_) | Op::Write(_)));
        Ok(Self {
            operators: middle
                .map(|(id, node)| Ok((id, operators::build(&graph, node, &clock)?)))
                .collect::<Result<_>>()?,
            inputs: (0..graph.inputs.len()).map(|input| Input::new(&graph, input, &clock)).collect::<Result<_>>()?,
            writer: Writer::new(write.clone(), graph.state_ttl.is_some()),
            links: links(&graph),
            stages: BTreeMap::new(),
            exchange: Exchange::default(),
            is_behind: false,
            graph,
            clock,
        })
    }

    fn bytes_to_add(&self) -> usize {
        self.stages.values().map(Stage::held_bytes).sum::<usize>()
            + self.exchange.held_bytes()
            + self.writer.held_bytes()
    }

    /// Passes on what node `from` has written.
    fn pass_on(&mut self, from: usize, out: Output, step: &mut StepBuilder) -> Result<(), Stop> {
        for (row, reason) in out.failures {
            step.fail_result(step.own_key_group(0), &row, &row, &reason)?;
        }
        let (route, (to, _)) = (self.links[from].route, self.links[from].readers[0]);
        let own = match route {
            Route::Local => out.rows,
            Route::ByKey if matches!(self.graph.nodes[to].op, Op::ChangeEvents) => {
                self.exchange.shuffle_events(from, out.rows, self.graph.nodes[to].keying.hashed, step)
            }
            Route::ByKey => self.exchange.shuffle(from, out.rows, self.graph.nodes[to].keying.hashed, step),
            Route::Broadcast => {
                self.exchange.broadcast(from, &out.rows);
                out.rows
            }
        };
        match self.stages.contains_key(&to) {
            _ if own.is_empty() => {}
            true => self.deliver(from, own.finish()),
            false => self.writer.take(&own, step)?,
        }
        Ok(())
    }

    fn deliver(&mut self, from: usize, rows: Bytes) {
        for (to, port) in &self.links[from].readers {
            self.stages.entry(*to).and_modify(|stage| stage.backlog.push(*port, rows.clone()));
        }
    }

    /// Works through the backlogs, and the due timers of stage `firing`, while the step has room. The stages before
    /// that one have been flushed, and must take no more in this step.
    fn work(&mut self, firing: Option<usize>, step: &mut StepBuilder) -> Result<(), Stop> {
        loop {
            let has_room = !step.is_overfull(self.bytes_to_add());
            let is_next = |(id, stage): &(&usize, &mut Stage)| match stage.backlog.is_empty() {
                true => has_room && firing == Some(**id) && stage.is_behind(),
                false => has_room || self.links[**id].is_direct,
            };
            let Some((&id, stage)) = self.stages.range_mut(firing.unwrap_or(0)..).rev().find(is_next) else {
                return Ok(());
            };
            let out = stage.advance(&step.state)?;
            self.pass_on(id, out, step)?;
        }
    }

    /// The least watermark of a node's inputs, in all tasks that send to it.
    fn input_watermark(&self, node: usize) -> Millis {
        let of = |from: usize| {
            let link = &self.links[from];
            let others = self.exchange.least_heard(from).filter(|_| link.route != Route::Local && !link.is_direct);
            others.map_or(link.watermark, |others| others.min(link.watermark))
        };
        self.graph.nodes[node].inputs.iter().map(|input| of(input.node)).min().unwrap_or(BEGINNING)
    }

    /// Has a stage do what is due, and lets the watermark pass it if that was all.
    fn settle(&mut self, id: usize, step: &mut StepBuilder) -> Result<(), Stop> {
        let watermark = self.input_watermark(id);
        let timers_time = if self.graph.nodes[id].op.follows_clock() { step.now() } else { watermark };
        self.stages.entry(id).and_modify(|stage| stage.watermark = timers_time);
        self.work(Some(id), step)?;
        let Some(stage) = self.stages.get_mut(&id) else { return Ok(()) };
        let (out, is_behind) = (stage.flush(), stage.is_behind());
        self.pass_on(id, out, step)?;
        let link = &mut self.links[id];
        if !is_behind {
            link.watermark = shifted(watermark, -self.graph.nodes[id].op.lag());
        }
        if link.route != Route::Local && !link.is_direct && (link.needs_time || link.watermark == END) {
            self.exchange.announce(id, link.watermark);
        }
        Ok(())
    }

    fn next_forgetting(&self) -> Option<(Millis, usize)> {
        self.stages.iter().filter_map(|(id, stage)| Some((stage.next_forgetting()?, *id))).min()
    }

    /// With its stage.
    fn oldest_deletion(&self) -> Option<(Millis, usize)> {
        self.stages.iter().filter_map(|(id, stage)| Some((stage.oldest_deletion()?, *id))).min()
    }

    /// The least watermark of the job at which a timer fires.
    fn next_timer(&self) -> Option<Millis> {
        let due = |(id, stage): (&usize, &Stage)| {
            let lag = self.links[*id].lag - self.graph.nodes[*id].op.lag();
            stage.timers.next().filter(|next| *next != END).map(|next| shifted(next, lag))
        };
        self.stages.iter().filter(|(id, _)| !self.graph.nodes[**id].op.follows_clock()).filter_map(due).min()
    }

    /// When, by the clock, there is next something to do.
    fn next_wake(&self) -> Option<Millis> {
        let following = self.stages.iter().filter(|(id, _)| self.graph.nodes[**id].op.follows_clock());
        following.filter_map(|(_, stage)| stage.timers.next()).chain(self.next_forgetting().map(|(due, _)| due)).min()
    }
}

impl Pipeline for Flow {
    fn rules(&self) -> Rules {
        self.graph.rules()
    }

    fn input_rules(&self, input: usize) -> InputRules {
        self.graph.input_rules(input)
    }

    fn encoder(&self, registry: &Registry) -> Result<Option<Box<dyn Encoder>>> {
        Encoding::for_results(self.graph.encoding.as_ref(), registry)
    }

    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        self.exchange = Exchange::open((0..self.graph.nodes.len()).map(|id| self.graph.name(id)).collect(), step)?;
        // The first release took such a job, and no key may be forgotten in it any more.
        let state_ttl = self.graph.state_ttl.filter(|_| self.graph.forgets_under_changes().is_none());
        for (id, operator) in self.operators.drain(..) {
            let node = &self.graph.nodes[id];
            let ttl = state_ttl.filter(|_| node.op.can_forget());
            self.stages.insert(id, Stage::open(self.graph.name(id), operator, node.keying, ttl, &step.state)?);
        }
        self.is_behind = self.stages.values().any(Stage::is_behind);
        Ok(())
    }

    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        self.clock.set(step.now());
        let scanned: Vec<(usize, Rows)> = self.inputs[lateness.input()].read(records, lateness, step)?;
        for (node, rows) in scanned {
            self.pass_on(node, Output { rows, ..Output::default() }, step)?;
        }
        self.work(None, step)
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        self.clock.set(step.now());
        for (from, rows) in self.exchange.receive(message, &mut step.state)? {
            self.deliver(from, rows);
        }
        self.work(None, step)
    }

    fn held_bytes(&self) -> usize {
        // No input is taken until the work that is left is done, or it would pile up during a backfill.
        if self.is_behind { usize::MAX / 2 } else { self.bytes_to_add() }
    }

    fn cached_bytes(&self) -> usize {
        self.stages.values().map(Stage::cached_bytes).sum()
    }

    fn clear_cache(&mut self) {
        self.stages.values_mut().for_each(Stage::clear_cache);
    }

    fn close_step(&mut self, watermark: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        let now = step.now();
        self.clock.set(now);
        for id in 0..self.links.len() {
            match self.graph.nodes[id].op {
                Op::Scan(_) => self.links[id].watermark = shifted(watermark, -self.links[id].lag),
                _ => self.settle(id, step)?,
            }
        }
        // A key must not be forgotten under a row that is part of the way through it.
        self.is_behind = self.stages.values().any(Stage::is_behind);
        while let Some((_, id)) = self.next_forgetting().filter(|(due, _)| *due <= now && !self.is_behind)
            && !step.is_overfull(self.bytes_to_add())
        {
            self.stages.get_mut(&id).map_or(Ok(()), |stage| stage.forget_one(now, &step.state))?;
        }

        let before = step.processed_before();
        while let Some((_, id)) = self.oldest_deletion().filter(|(time, _)| *time < before && !self.is_behind)
            && !step.is_overfull(self.bytes_to_add())
        {
            self.stages.get_mut(&id).map_or(Ok(()), |stage| stage.forget_one_deleted(before, &step.state))?;
        }
        let oldest_deletion = self.oldest_deletion().map(|(time, _)| time);
        self.writer.flush(step)?;
        self.exchange.send(step);
        let cache_bytes =
            step.cache_bytes() / self.graph.nodes.iter().filter(|node| node.op.has_state()).count().max(1);
        self.stages.values_mut().try_for_each(|stage| stage.save(now, cache_bytes, &mut step.state))?;
        let (written, lag) = (self.input_watermark(self.links.len()), self.links.last().map_or(0, |link| link.lag));
        Ok(Timers {
            passed_on: self.graph.view_time.and_then(|time| time.watermark(written, lag)),
            next_output_at: if self.is_behind { Some(BEGINNING) } else { self.next_timer() },
            more_due: self.is_behind,
            awaits_rows: written != END,
            wake_at: if oldest_deletion.is_some_and(|time| time < before) { Some(now) } else { self.next_wake() },
            oldest_deletion,
        })
    }
}
