//! A processor that does what each record says, so that one module serves every test.

use std::hint::black_box;
use std::time::Duration;

use logmill_processor::{
    Context, Input, Level, List, Map, Processor, Result, Setup, SideOutput, Timer, Timestamp, Value,
};
use serde::Deserialize;
use serde_json::json;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    k: String,
    id: u64,
    /// Milliseconds.
    at: i64,
    /// Timers to set: at these event times, and this long from now.
    timer: Option<i64>,
    alarm: Option<u64>,
    cancel: Option<i64>,
    /// Is kept in the list, the map, the task's list, and the value that expires.
    keep: Option<String>,
    /// Has the task's list written to the side output, and emptied.
    flush: bool,
    /// What goes wrong after all else is done.
    then: String,
}

pub enum Event {
    Order(Order),
    Setting(String),
}

pub struct Scripted {
    version: u32,
    /// How many orders, and the sum of their draws.
    total: Value<(u64, u64)>,
    fired: Value<u64>,
    list: List<String>,
    map: Map<String, u64>,
    brief: Value<String>,
    of_task: List<String>,
    settings: Map<String, String>,
    aside: SideOutput<serde_json::Value>,
}

fn deepen(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(deepen(depth + 1)) }
}

pub fn misbehave((how,): (String,)) -> Result<String> {
    match how.as_str() {
        "loop" => while black_box(true) {},
        "allocate" => std::iter::repeat_with(|| vec![1u8; 1 << 20]).for_each(|block| _ = black_box(block.leak())),
        "leak" => _ = black_box(vec![1u8; 1 << 20].leak()),
        "recurse" => _ = deepen(0),
        "panic" => panic!("as it was told"),
        "fail" => return Err("as it was told".into()),
        _ => {}
    }
    Ok(how.to_uppercase())
}

logmill_processor::export_scalar!(misbehave);

pub fn shifted((times, seconds): (Vec<Timestamp>, u64)) -> Result<Vec<Timestamp>> {
    Ok(times.into_iter().map(|time| time + Duration::from_secs(seconds)).collect())
}

logmill_processor::export_scalar!(shifted);

impl Processor for Scripted {
    type Input = Event;

    fn open(setup: &mut Setup<Event>) -> Result<Self> {
        let mut orders = Input::<Order>::json("orders").key(|order| order.k.clone());
        if let Some(delay) = setup.config("delay")? {
            orders = orders.event_time(Duration::from_millis(delay), |order| Timestamp(order.at));
        }
        setup.input(orders.map(Event::Order));
        if setup.config("broadcast")? == Some(true) {
            setup.input(Input::json("settings").broadcast().map(Event::Setting));
        }
        let list_name = setup.config("list_name")?.unwrap_or("list".to_owned());
        let scripted = Self {
            version: setup.config("version")?.unwrap_or(1),
            total: setup.value("total", None),
            fired: setup.value("fired", None),
            list: setup.list(&list_name, None),
            map: setup.map(if list_name == "map" { "other" } else { "map" }, None),
            brief: setup.config("ttl").map(|ttl| setup.value("brief", ttl.map(Duration::from_millis)))?,
            of_task: setup.task_list("of_task", None),
            settings: setup.broadcast_map("settings"),
            aside: setup.side_output("aside"),
        };
        if setup.config("binary")? != Some(true) {
            return Ok(scripted);
        }
        let Self { total, list, map, of_task, .. } = scripted;
        Ok(Self {
            total: total.binary(),
            list: list.binary(),
            map: map.binary(),
            of_task: of_task.binary(),
            ..scripted
        })
    }

    fn process(&mut self, event: Event, context: &mut Context) -> Result<()> {
        let order = match event {
            Event::Order(order) => order,
            Event::Setting(value) => {
                self.aside.emit(context, &json!({ "setting": value }))?;
                return self.settings.insert(context, &"current".to_owned(), &value);
            }
        };
        let (draw, (count, sum)) = (context.random() % 1_000_000, self.total.get(context)?.unwrap_or_default());
        self.total.set(context, &(count + 1, sum + draw))?;
        let (setting, version) = (self.settings.get(context, &"current".to_owned())?, self.version);
        context
            .emit(&json!({ "id": order.id, "n": count + 1, "draw": draw, "setting": setting, "version": version }))?;
        context.count("orders", 1);
        let alarm = order.alarm.map(|wait| Timer::ProcessingTime(context.now() + Duration::from_millis(wait)));
        let timer = order.timer.map(|time| Timer::EventTime(Timestamp(time)));
        timer.into_iter().chain(alarm).for_each(|timer| context.set_timer(timer));
        order.cancel.into_iter().for_each(|time| context.cancel_timer(Timer::EventTime(Timestamp(time))));
        if let Some(text) = &order.keep {
            self.list.push(context, text)?;
            self.map.insert(context, text, &order.id)?;
            self.brief.set(context, text)?;
            self.of_task.push(context, text)?;
        }
        if order.flush {
            self.of_task
                .items(context)?
                .iter()
                .try_for_each(|text| self.aside.emit(context, &json!({ "kept": text })))?;
            self.of_task.clear(context);
        }
        match order.then.as_str() {
            "log" => context.log(Level::Warn, "one line\nor two"),
            "flood" => (0..1000).for_each(|_| context.emit_bytes(None, Some(&[0; 1 << 16]))),
            "overstep" => self.settings.clear(context),
            _ => {}
        }
        misbehave((order.then,)).map(drop)
    }

    fn on_timer(&mut self, timer: Timer, context: &mut Context) -> Result<()> {
        let fired = self.fired.get(context)?.unwrap_or(0) + 1;
        self.fired.set(context, &fired)?;
        let (Timer::EventTime(time) | Timer::ProcessingTime(time)) = timer;
        let kind = if matches!(timer, Timer::EventTime(_)) { "timer" } else { "alarm" };
        self.aside.emit(context, &json!({ "k": context.key(), kind: time.0 }))?;
        if context.key() == "again" {
            context.set_timer(Timer::EventTime(time + Duration::from_secs(1)));
        }
        misbehave((context.key().to_owned(),)).map(drop)
    }
}

logmill_processor::export!(Scripted);
