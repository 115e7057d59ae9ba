//! The events of a running total for each account, and the row that each account has after any number of them.

use std::ops::{Range, RangeInclusive};

use crate::workload::{Event, PARTITIONS, START, scramble};

/// This is a prime, so its multiples reach every key before any key is repeated.
const STRIDE: u128 = 2_654_435_761;

pub const VIEW: &str = "CREATE MATERIALIZED VIEW totals AS \
    SELECT account, count(*) AS n, sum(amount) AS total FROM payments GROUP BY account";

pub fn table(key_type: &str) -> String {
    let columns = format!("id BIGINT, account {key_type}, page STRING, country STRING, amount BIGINT, at TIMESTAMP(3)");
    format!("CREATE TABLE payments ({columns}) WITH (partitions = {PARTITIONS})")
}

/// Returns the amount of an account's event in this round.
pub fn amount(key: i64, round: u64) -> i64 {
    (scramble(key as u64 ^ (round << 32)) % 10_000) as i64
}

/// Events come in rounds. Each round has one event for every account, always in the same scattered order.
#[derive(Clone, Copy)]
pub struct Accounts {
    pub keys: u64,
}

impl Accounts {
    pub fn key_of(self, event: u64) -> i64 {
        (u128::from(event) * STRIDE % u128::from(self.keys)) as i64
    }

    pub fn amount_of(self, event: u64) -> i64 {
        amount(self.key_of(event), event / self.keys)
    }

    pub fn events_in(self, ids: Range<u64>) -> impl Iterator<Item = Event> {
        ids.map(move |id| {
            let (key, amount, page, at) = (self.key_of(id), self.amount_of(id), scramble(!id) % 5000, START + id);
            let json = format!(
                r#"{{"id":{id},"account":{key},"page":"/products/{page}","country":"DE","amount":{amount},"at":{at}}}"#
            );
            Event { user: key.to_string(), json }
        })
    }

    /// Whether the account of `event` has this count and total after some number of events in `processed`.
    pub fn is_right(self, event: u64, [count, total]: [i64; 2], processed: RangeInclusive<u64>) -> bool {
        let count_after = |events: u64| events.saturating_sub(event % self.keys).div_ceil(self.keys) as i64;
        (count_after(*processed.start())..=count_after(*processed.end())).contains(&count)
            && total == (0..count as u64).map(|round| amount(self.key_of(event), round)).sum::<i64>()
    }
}

#[cfg(test)]
#[test]
fn only_the_row_that_the_events_add_up_to_is_right() {
    let (accounts, mut rows) = (Accounts { keys: 100 }, [[0_i64; 2]; 100]);
    for event in accounts.events_in(0..250) {
        let fields: serde_json::Value = serde_json::from_str(&event.json).unwrap();
        let row = &mut rows[fields["account"].as_u64().unwrap() as usize];
        *row = [row[0] + 1, row[1] + fields["amount"].as_i64().unwrap()];
    }
    for event in 0..100 {
        let [count, total] = rows[accounts.key_of(event) as usize];
        assert_eq!(count, if event < 50 { 3 } else { 2 });
        assert!(accounts.is_right(event, [count, total], 250..=250));
        assert!(accounts.is_right(event, [count, total], 100..=400));
        assert!(!accounts.is_right(event, [count, total + 1], 250..=250));
        assert!(!accounts.is_right(event, [count, total], 350..=400));
        assert!(!accounts.is_right(event, [count, total], 100..=150));
    }
}
