//! What a table says about values that could be read in more than one way.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::EpochUnit;

/// What comes first in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    pub const NAMED: [(&str, Self); 2] = [("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)];
}

#[derive(Clone, Copy, Debug)]
pub struct Conventions {
    /// The zone of a time that gives none.
    pub zone: Tz,
    /// `None` takes the unit that gives a plausible time.
    pub epoch_unit: Option<EpochUnit>,
    pub date_order: Option<DateOrder>,
    /// For a number that comes as text. With one, its digits may be in groups.
    pub decimal_separator: Option<u8>,
}

impl Default for Conventions {
    fn default() -> Self {
        Self { zone: Tz::UTC, epoch_unit: None, date_order: None, decimal_separator: None }
    }
}
