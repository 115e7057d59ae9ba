//! Runs a job's [`Plan`] in one task.
//!
//! Rows go through the operators a piece at a time, those nearest the output first, so little waits between them. When
//! a step is full the rest is stored as a backlog, and the task takes no more input until that is done. A watermark
//! passes an operator only once its backlog and its due timers are out.

mod backlog;
mod calculator;
mod changelog;
mod conversion;
mod exchange;
mod hasher;
mod input;
mod key_index;
mod links;
mod moving;
mod operators;
mod records;
mod rows;
mod schedule;
mod source;
mod space;
mod stage;
mod writer;

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use logmill_engine::Stop;
use logmill_engine::host::OperatorWork;
use logmill_runtime::{InputRecord, InputRules, LatenessFilter, Pipeline, Rules, StepBuilder, Timers};
use logmill_types::time::{BEGINNING, END, Millis, shifted};
use logmill_types::{Error, Result};

use self::conversion::Conversion;
use self::exchange::Exchange;
use self::hasher::KeyHasher;
pub(crate) use self::hasher::{hash_as_cells, hash_as_text};
use self::input::{Input, Scanned};
use self::links::{Link, links};
pub(crate) use self::moving::Mover;
use self::operators::{Operator, Output};
use self::rows::Columns;
pub(crate) use self::space::state_ranges;
use self::stage::Stage;
use self::writer::Writer;
use crate::functions::StepClock;
use crate::plan::{Op, Plan, Route};

pub(crate) struct Flow {
    plan: Plan,
    clock: StepClock,
    inputs: Vec<Input>,
    /// By node, until they become stages.
    operators: Vec<(usize, Box<dyn Operator>)>,
    stages: BTreeMap<usize, Stage>,
    /// For each node but the last, which is the writer.
    links: Vec<Link>,
    exchange: Exchange,
    writer: Writer,
    /// Present while the state has entries of format 5. The stages are opened afterwards.
    conversion: Option<Conversion>,
    /// The last step ended with work left.
    is_behind: bool,
    /// By node. A node's time includes that of sending its rows on, and of storing its state.
    work_done: Vec<OperatorWork>,
    /// When time was last added to a node, or when the runtime last called.
    timed_at: Instant,
    /// How many records earlier epochs of the task have written.
    written_before: u64,
}

impl Flow {
    pub fn new(plan: Plan) -> Result<Self> {
        let Some(write) = plan.write() else {
            return Err(Error::internal("the plan does not end by writing"));
        };
        let clock = StepClock::default();
        let middle = plan.nodes.iter().enumerate().filter(|(_, node)| !matches!(node.op, Op::Scan(_) | Op::Write(_)));
        Ok(Self {
            operators: middle.map(|(id, _)| Ok((id, operators::build(&plan, id, &clock)?))).collect::<Result<_>>()?,
            inputs: (0..plan.inputs.len()).map(|input| Input::new(&plan, input, &clock)).collect::<Result<_>>()?,
            writer: Writer::new(&plan, write),
            links: links(&plan),
            stages: BTreeMap::new(),
            exchange: Exchange::default(),
            conversion: None,
            is_behind: false,
            work_done: vec![OperatorWork::default(); plan.nodes.len()],
            timed_at: Instant::now(),
            written_before: 0,
            plan,
            clock,
        })
    }

    /// Adds the time since the last such call to a node.
    fn charge(&mut self, node: usize) {
        let before = std::mem::replace(&mut self.timed_at, Instant::now());
        self.work_done[node].nanos += (self.timed_at - before).as_nanos() as u64;
    }

    fn begin_call(&mut self, step: &StepBuilder) {
        self.clock.set(step.now());
        self.timed_at = Instant::now();
    }

    fn open_stages(&mut self, step: &StepBuilder) -> Result<()> {
        // The first release took such a job, and no key may be forgotten in it any more.
        let state_ttl = self.plan.state_ttl.filter(|_| self.plan.forgets_under_changes().is_none());
        for (id, mut operator) in self.operators.drain(..) {
            if self.links[id].route == Route::ByKey {
                operator.share_among(1 + step.other_tasks().len());
            }
            let owner = step.remote_owner(KeyHasher::of(&self.plan).hash(&[]));
            if matches!(self.plan.nodes[id].op, Op::Values(_)) && owner.is_some() {
                operator = operators::idle();
            }
            let ttl = state_ttl.filter(|_| self.plan.nodes[id].op.can_forget());
            self.stages.insert(id, Stage::open(&self.plan, id, operator, ttl, &step.state)?);
        }
        self.is_behind = self.stages.values().any(Stage::is_behind);
        Ok(())
    }

    /// Gives a scan's rows to the operator after it, if that takes them in columns.
    fn give_columns(&mut self, scan: usize, columns: &Columns) -> bool {
        let Link { readers, route: Route::Local, .. } = &self.links[scan] else { return false };
        let [(reader, _)] = readers[..] else { return false };
        self.charge(scan);
        let is_taken = self.stages.get_mut(&reader).is_some_and(|stage| stage.take_columns(columns));
        self.work_done[scan].rows += if is_taken { columns.rows.len() as u64 } else { 0 };
        self.charge(reader);
        is_taken
    }

    /// Stores what the step has changed, and makes the caches fit. A stage may use what the others leave.
    fn save(&mut self, step: &mut StepBuilder) -> Result<()> {
        for id in 0..self.links.len() {
            if let Some(stage) = self.stages.get_mut(&id) {
                stage.save(step.now(), &mut step.state)?;
                self.charge(id);
            }
        }
        let (cached, allowed) = (self.cached_bytes(), step.cache_bytes());
        if cached > allowed {
            let share = allowed / self.stages.values().filter(|stage| stage.cached_bytes() > 0).count();
            let trim = |stage: &mut Stage| stage.trim(share.max(allowed.saturating_sub(cached - stage.cached_bytes())));
            self.stages.values_mut().for_each(trim);
        }
        Ok(())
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
        self.work_done[from].rows += out.rows.iter().count() as u64;
        let (route, (to, _)) = (self.links[from].route, self.links[from].readers[0]);
        let own = match route {
            Route::Local => out.rows,
            Route::ByKey if matches!(self.plan.nodes[to].op, Op::ChangeEvents) => {
                self.exchange.shuffle_events(from, out.rows, self.plan.nodes[to].keying.hashed, step)
            }
            Route::ByKey => self.exchange.shuffle(from, out.rows, self.plan.nodes[to].keying.hashed, step),
            Route::Broadcast => {
                self.exchange.broadcast(from, &out.rows);
                out.rows
            }
        };
        self.charge(from);
        match self.stages.contains_key(&to) {
            _ if own.is_empty() => {}
            true => self.deliver(from, own.finish()),
            false => self.writer.take(&own, step).map(|()| self.charge(to))?,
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
        self.plan.nodes[node].inputs.iter().map(|input| of(input.node)).min().unwrap_or(END)
    }

    /// Has a stage do what is due, and lets the watermark pass it if that was all.
    fn settle(&mut self, id: usize, step: &mut StepBuilder) -> Result<(), Stop> {
        let watermark = self.input_watermark(id);
        let timers_time = if self.plan.nodes[id].op.follows_clock() { step.now() } else { watermark };
        self.stages.entry(id).and_modify(|stage| stage.watermark = timers_time);
        self.work(Some(id), step)?;
        let Some(stage) = self.stages.get_mut(&id) else { return Ok(()) };
        let (out, is_behind) = (stage.flush(&step.state)?, stage.is_behind());
        self.pass_on(id, out, step)?;
        let link = &mut self.links[id];
        if !is_behind {
            link.watermark = shifted(watermark, -self.plan.nodes[id].op.lag());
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

    /// The least watermark of the job at which rows may be written.
    fn next_timer(&self) -> Option<Millis> {
        let due = |(id, stage): (&usize, &Stage)| {
            let lag = self.links[*id].lag - self.plan.nodes[*id].op.lag();
            stage.next_output().map(|next| shifted(next, lag))
        };
        self.stages.iter().filter(|(id, _)| !self.plan.nodes[**id].op.follows_clock()).filter_map(due).min()
    }

    /// When, by the clock, there is next something to do.
    fn next_wake(&self) -> Option<Millis> {
        let following = self.stages.iter().filter(|(id, _)| self.plan.nodes[**id].op.follows_clock());
        following.filter_map(|(_, stage)| stage.next_output()).chain(self.next_forgetting().map(|(due, _)| due)).min()
    }
}

impl Pipeline for Flow {
    fn rules(&self) -> Rules {
        self.plan.rules()
    }

    fn input_rules(&self, input: usize) -> InputRules {
        self.plan.input_rules(input)
    }

    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        self.writer.encoder = self.plan.encoding.as_ref().map(|it| it.encoder(step.registry())).transpose()?;
        (self.exchange, self.conversion) =
            (Exchange::open(&self.plan, step)?, Conversion::find(&self.plan, &step.state)?);
        (self.is_behind, self.written_before) = (self.conversion.is_some(), step.written());
        if self.is_behind { Ok(()) } else { Ok(self.open_stages(step)?) }
    }

    fn takes(&self, _: usize) -> bool {
        self.conversion.is_none()
    }

    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        self.begin_call(step);
        let input = &mut self.inputs[lateness.input()];
        if self.plan.only_copies() {
            let before = step.written();
            input.copy(records, &self.writer, lateness, step)?;
            self.work_done.iter_mut().for_each(|work| work.rows += step.written() - before);
            self.charge(0);
            return Ok(());
        }
        for (node, scanned) in input.scan(records, lateness, step)? {
            let rows = match scanned {
                Scanned::Insertions(columns) if columns.rows.is_empty() || self.give_columns(node, &columns) => {
                    continue;
                }
                Scanned::Insertions(columns) => columns.to_rows(),
                Scanned::Changes(rows) => rows,
            };
            self.pass_on(node, Output { rows, ..Output::default() }, step)?;
        }
        self.work(None, step)
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        self.begin_call(step);
        for (from, rows) in self.exchange.receive(&self.plan, message, &mut step.state)? {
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

    fn work_done(&self) -> &[OperatorWork] {
        &self.work_done
    }

    fn clear_cache(&mut self) {
        self.stages.values_mut().for_each(|stage| stage.trim(0));
    }

    fn close_step(&mut self, watermark: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        if let Some(conversion) = &mut self.conversion {
            if conversion.advance(&self.plan, step)? {
                self.conversion = None;
                self.open_stages(step)?;
            }
            return Ok(Timers {
                next_output_at: Some(BEGINNING),
                more_due: true,
                awaits_rows: true,
                ..Timers::default()
            });
        }
        let now = step.now();
        self.begin_call(step);
        for id in 0..self.links.len() {
            match self.plan.nodes[id].op {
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
        self.charge(self.links.len());
        self.work_done[self.links.len()].rows = step.written() - self.written_before;
        self.save(step)?;
        let (written, lag) = (self.input_watermark(self.links.len()), self.links.last().map_or(0, |link| link.lag));
        Ok(Timers {
            passed_on: self.plan.view_time.and_then(|time| time.watermark(written, lag)),
            next_output_at: if self.is_behind { Some(BEGINNING) } else { self.next_timer() },
            more_due: self.is_behind,
            awaits_rows: written != END,
            wake_at: if oldest_deletion.is_some_and(|time| time < before) { Some(now) } else { self.next_wake() },
            oldest_deletion,
        })
    }
}
