//! The events that the Rust client loads where Logmill is measured alone. They have the form of the driver's.

use std::ops::Range;

pub const PARTITIONS: u32 = 4;

/// The first event's time, which is on a whole minute. Each event is one millisecond after the previous one.
pub const START: u64 = 1_700_000_040_000;

#[derive(Clone, Copy)]
pub struct Workload {
    pub events: u64,
    pub keys: u64,
}

pub struct Event {
    pub user: String,
    pub json: String,
}

/// SplitMix64, so that any event can be made from its number alone.
pub fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

impl Workload {
    pub fn user_of(self, id: u64) -> u64 {
        (scramble(id) >> 32) % self.keys
    }

    pub fn events_in(self, ids: Range<u64>) -> impl Iterator<Item = Event> {
        ids.map(move |id| {
            let (user, amount, at) = (self.user_of(id), scramble(id) % 10_000, START + id);
            let (page, country) = (scramble(!id) % 5000, ["DE", "US", "JP", "BR"][(id % 4) as usize]);
            let json = format!(
                r#"{{"id":{id},"user":"user-{user}","page":"/products/{page}","country":"{country}","amount":{amount},"at":{at}}}"#
            );
            Event { user: format!("user-{user}"), json }
        })
    }

    pub fn all(self) -> impl Iterator<Item = Event> {
        self.events_in(0..self.events)
    }
}
