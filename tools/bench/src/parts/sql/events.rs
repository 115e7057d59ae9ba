//! Nexmark's events, written from the benchmark's definition. Of each 50, one is a person, three are auctions and the
//! rest are bids. One comes each millisecond, so no two have the same time and every query has one right answer.

use logmill_types::time::format_time;
use serde_json::json;

use super::inputs::Inputs;
use crate::Outcome;
use crate::workload::scramble;

/// The first event's time, which is on a whole minute and 20 minutes before the end of a day.
pub const START: i64 = 1_700_005_200_000;

const FIRST_ID: u64 = 1000;
const SIDE_ROWS: u64 = 10_000;

/// A bid picks from this many recent auctions and people. Either id may be up to `LEAD` ahead of the latest.
const OPEN_AUCTIONS: u64 = 100;
const ACTIVE_PEOPLE: u64 = 1000;
const LEAD: u64 = 10;

/// The hot person or auction changes after this many new ones.
const HOT_SPAN: u64 = 100;

/// A random number generator whose output depends only on its seed.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(1);
        scramble(self.0) % bound
    }

    pub fn letters(&mut self, count: u64) -> String {
        (0..count).map(|_| char::from(b'a' + self.below(26) as u8)).collect()
    }

    /// Returns random letters, whose count is within a fifth of `mean`.
    fn text(&mut self, mean: u64) -> String {
        let count = mean - mean / 5 + self.below(2 * mean / 5 + 1);
        self.letters(count)
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// Returns a price in cents, log-uniform between one dollar and a million dollars.
    fn price(&mut self) -> u64 {
        (10f64.powf(self.below(6_000_000) as f64 / 1e6) * 100.0) as u64
    }

    /// Returns the hot id with probability `hot_of_four` / 4, and otherwise one of the `recent` latest ids.
    fn id(&mut self, latest: u64, recent: u64, hot_of_four: u64) -> u64 {
        let (is_hot, oldest) = (self.below(4) < hot_of_four, latest.saturating_sub(recent));
        FIRST_ID + if is_hot { latest / HOT_SPAN * HOT_SPAN } else { oldest + self.below(latest - oldest + 1 + LEAD) }
    }
}

/// Formats a time without its `Z`, which is how Flink reads a TIMESTAMP.
fn time(at: i64) -> String {
    format_time(at).replace('Z', "")
}

/// Picks a channel and its URL. Half are one of 4, and the rest one of 10,000, most of which have an id in the URL.
fn channel(dice: &mut Dice) -> (String, String) {
    let number = if dice.below(2) == 0 { dice.below(4) } else { 4 + dice.below(10_000) };
    let (own, hot) = (&mut Dice(number << 32), ["Google", "Facebook", "Baidu", "Apple"].get(number as usize));
    let id =
        if hot.is_none() && own.below(10) > 0 { format!("&channel_id={}", own.below(1 << 31)) } else { String::new() };
    let url =
        format!("https://www.nexmark.example/{}/{}/{}/item.htm?query=1{id}", own.text(5), own.text(5), own.text(5));
    (hot.map_or_else(|| format!("channel-{number}"), |hot| (*hot).to_owned()), url)
}

/// Generates the side table and the events.
pub fn write(events: u64, inputs: &mut Inputs) -> Outcome {
    for id in 0..SIDE_ROWS {
        let row = json!({ "id": id, "label": id.to_string(), "since": time(START - 1) });
        inputs.add("side", START - 1, Some(&json!({ "id": id })), &row)?;
    }
    write_numbered(0..events, inputs)
}

/// Generates this many people and auctions. They are those of a stream that is 12.5 times as long.
pub fn write_without_bids(events: u64, inputs: &mut Inputs) -> Outcome {
    write_numbered((0..events).map(|at| at / 4 * 50 + at % 4), inputs)
}

/// A person has about 200 bytes of values, an auction 500, and a bid 100 plus channel and URL.
fn write_numbered(numbers: impl Iterator<Item = u64>, inputs: &mut Inputs) -> Outcome {
    for number in numbers {
        let (dice, at) = (&mut Dice(number << 16 | 1 << 63), START + number as i64);
        let (person, auction) = (number / 50, number / 50 * 3 + (number % 50).clamp(1, 3) - 1);
        let (topic, event) = match number % 50 {
            0 => (
                "person",
                json!({
                    "id": FIRST_ID + person, "name": format!("{} {}", dice.text(5), dice.text(6)),
                    "email": format!("{}@{}.example", dice.text(7), dice.text(5)), "card": format!("{:016}", dice.below(10u64.pow(16))),
                    "city": dice.pick(&["Phoenix", "Los Angeles", "Boise", "Portland", "Bend", "Redmond", "Seattle", "Cheyenne"]),
                    "state": dice.pick(&["AZ", "CA", "ID", "OR", "WA", "WY"]), "at": time(at), "extra": dice.text(130),
                }),
            ),
            1..=3 => {
                let (initial_bid, turnover) = (dice.price(), OPEN_AUCTIONS * 50 / 3);
                let event = json!({
                    "id": FIRST_ID + auction, "item": dice.text(12), "description": dice.text(50), "initial_bid": initial_bid,
                    "reserve": initial_bid + dice.price(), "at": time(at), "expires": time(at + 1 + dice.below(2 * turnover) as i64),
                    "seller": dice.id(person, ACTIVE_PEOPLE, 3), "category": 10 + dice.below(5), "extra": dice.text(390),
                });
                ("auction", event)
            }
            _ => {
                let (channel, url) = channel(dice);
                let event = json!({
                    "auction": dice.id(auction, OPEN_AUCTIONS, 2), "bidder": dice.id(person, ACTIVE_PEOPLE, 3), "price": dice.price(),
                    "channel": channel, "url": url, "at": time(at), "extra": dice.text(68),
                });
                ("bid", event)
            }
        };
        inputs.add(topic, at, None, &event)?;
    }
    Ok(())
}
