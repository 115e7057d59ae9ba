//! Checks card payments against rules that arrive on a broadcast topic.
//!
//! A card's payments come from many partitions, in any order. So each waits in the card's state, and is judged by a
//! timer once the watermark shows that all earlier ones have come.

use std::time::Duration;

use logmill_processor::{Context, Input, List, Map, Processor, Result, Setup, SideOutput, Timer, Timestamp};
use serde::{Deserialize, Serialize};

const OUT_OF_ORDER: Duration = Duration::from_secs(5);

/// No rule can look further back.
const HISTORY: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub struct Payment {
    id: String,
    card: String,
    amount: u64,
    at: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Rule {
    Largest { amount: u64 },
    Total { amount: u64, within_seconds: u64 },
}

#[derive(Serialize)]
struct Alert<'a> {
    card: &'a str,
    rule: &'a str,
    payment: &'a str,
    amount: u64,
}

pub enum Event {
    Payment(Payment),
    /// Its record's key is its name. `None` withdraws it.
    Rule(Option<Rule>),
}

pub struct Fraud {
    rules: Map<String, Rule>,
    recent: List<Payment>,
    review: SideOutput<Payment>,
    review_above: u64,
}

impl Rule {
    /// The amount that breaks it, if one does.
    fn judge(&self, payment: &Payment, recent: &[Payment]) -> Option<u64> {
        match *self {
            Self::Largest { amount } => Some(payment.amount).filter(|paid| *paid > amount),
            Self::Total { amount, within_seconds } => {
                let period = payment.at - Duration::from_secs(within_seconds)..=payment.at;
                let paid = recent.iter().filter(|other| period.contains(&other.at)).map(|other| other.amount);
                Some(paid.fold(0, u64::saturating_add)).filter(|paid| *paid > amount)
            }
        }
    }
}

impl Processor for Fraud {
    type Input = Event;

    fn open(setup: &mut Setup<Event>) -> Result<Self> {
        let payments = Input::<Payment>::json("payments").key(|payment| payment.card.clone());
        setup.input(payments.event_time(OUT_OF_ORDER, |payment| payment.at).map(Event::Payment));
        setup.input(Input::json("rules").broadcast().map(Event::Rule));
        Ok(Self {
            rules: setup.broadcast_map("rules"),
            recent: setup.list("recent", None),
            review: setup.side_output("review"),
            review_above: setup.config("review_above")?.unwrap_or(1000),
        })
    }

    fn process(&mut self, event: Event, context: &mut Context) -> Result<()> {
        match event {
            Event::Rule(rule) => {
                let name = str::from_utf8(context.record_key().ok_or("a rule needs its name as its key")?)?.to_owned();
                match rule {
                    Some(rule) => self.rules.insert(context, &name, &rule),
                    None => self.rules.remove(context, &name),
                }
            }
            Event::Payment(payment) => {
                context.set_timer(Timer::EventTime(payment.at));
                context.set_timer(Timer::EventTime(payment.at + HISTORY));
                self.recent.push(context, &payment)
            }
        }
    }

    fn on_timer(&mut self, timer: Timer, context: &mut Context) -> Result<()> {
        let Timer::EventTime(time) = timer else { return Ok(()) };
        let (recent, rules) = (self.recent.items(context)?, self.rules.entries(context)?);
        for payment in recent.iter().filter(|payment| payment.at == time) {
            let broken: Vec<_> =
                rules.iter().filter_map(|(name, it)| Some((name, it.judge(payment, &recent)?))).collect();
            for &(rule, amount) in &broken {
                context.emit(&Alert { card: &payment.card, rule, payment: &payment.id, amount })?;
                context.count("alerts", 1);
            }
            if broken.is_empty() && payment.amount > self.review_above {
                self.review.emit(context, payment)?;
            }
        }
        self.recent.retain(context, |payment| payment.at + HISTORY > time)
    }
}

logmill_processor::export!(Fraud);

#[cfg(test)]
mod tests {
    use logmill_processor::Harness;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn payments_are_judged_in_order_of_time_and_then_forgotten() -> Result<()> {
        let mut harness = Harness::<Fraud>::new(&[("review_above", "50")])?;
        let pay = |id, amount, at| json!({ "id": id, "card": "1", "amount": amount, "at": format!("2025-03-01 {at}") });
        harness.feed("rules", Some("spree"), &json!({ "kind": "total", "amount": 100, "within_seconds": 60 }))?;
        harness.feed("payments", None, &pay("second", 45, "10:00:03"))?;
        harness.feed("payments", None, &pay("first", 60, "10:00:01"))?;
        assert!(harness.take_output::<Value>()?.is_empty());

        harness.feed("payments", None, &pay("later", 1, "10:05:00"))?;
        let alert = json!({ "card": "1", "rule": "spree", "payment": "second", "amount": 105 });
        assert_eq!(harness.take_output::<Value>()?, [alert]);
        assert_eq!(harness.take_side_output::<Value>("review")?[0]["id"], "first");

        harness.feed("payments", None, &pay("late", 999, "10:00:02"))?;
        harness.finish()?;
        assert_eq!((harness.late(), harness.metric("alerts"), harness.state(Some("1"))), (1, 1, json!({})));
        Ok(())
    }
}
