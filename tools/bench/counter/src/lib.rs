//! The benchmark's running count as a processor. It writes the same rows as the SQL version.

use logmill_processor::{Context, Input, Processor, Result, Setup, Value};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Event {
    amount: i64,
}

#[derive(Serialize)]
struct Row<'a> {
    user: &'a str,
    n: u64,
    total: i64,
}

pub struct Counter(Value<(u64, i64)>);

impl Processor for Counter {
    type Input = Event;

    fn open(setup: &mut Setup<Event>) -> Result<Self> {
        setup.input(Input::json("events"));
        Ok(Self(setup.value("totals", None).binary()))
    }

    fn process(&mut self, Event { amount }: Event, context: &mut Context) -> Result<()> {
        let (n, total) = self.0.get(context)?.map_or((1, amount), |(n, total)| (n + 1, total + amount));
        self.0.set(context, &(n, total))?;
        context.emit(&Row { user: context.key(), n, total })
    }
}

logmill_processor::export!(Counter);
