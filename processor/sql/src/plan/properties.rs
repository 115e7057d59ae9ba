//! What each kind of operator keeps, and what it waits for.

use logmill_types::time::Millis;

use super::{Frame, Op, Over};

impl Op {
    pub fn has_state(&self) -> bool {
        use Op::*;
        !matches!(
            self,
            Scan(_) | Calc(_) | Union | Windows { .. } | Unnest { .. } | LocalAggregate { .. } | Repeat | Write(_)
        )
    }

    pub fn waits_for_watermark(&self) -> bool {
        match self {
            Self::Aggregate { closing, .. } => closing.is_some(),
            Self::Join(join) => join.sides[0].expiry.is_some(),
            Self::Rank(rank) => rank.closing.is_some(),
            Self::Over(Over { sequence, .. }) | Self::Session { sequence, .. } => sequence.waits,
            Self::Pattern(pattern) => pattern.sequence.waits,
            Self::OverWindow(over) => over.closing.is_some(),
            Self::Temporal(_) | Self::Lookup(_) | Self::SessionMerger { .. } => true,
            _ => false,
        }
    }

    /// Whether its rows replace or delete those of their keys, so that it retracts none.
    pub fn upserts(&self) -> bool {
        matches!(self, Self::Aggregate { upserts: true, .. } | Self::Latest { upserts: true, .. })
    }

    /// Whether the operator's timers use processing time rather than the watermark.
    pub fn follows_clock(&self) -> bool {
        matches!(self, Self::ClockFilter(_))
    }

    /// Whether `state_ttl` applies, which it does if the operator keeps per-key state that the watermark does not free.
    pub fn can_forget(&self) -> bool {
        match self {
            Self::Over(over) => !(over.sequence.waits && matches!(over.frame, Frame::Range(Some(_)))),
            Self::ChangeEvents | Self::Values(_) => false,
            Self::Pattern(pattern) => pattern.within.is_none() || !pattern.sequence.waits,
            _ => self.has_state() && !self.waits_for_watermark() && !self.follows_clock(),
        }
    }

    /// How far the times of the operator's pending output can lag behind its watermark.
    pub fn lag(&self) -> Millis {
        match self {
            Self::Join(join) => join.sides.iter().filter_map(|side| Some(side.reach?.1)).max().unwrap_or(0).max(0),
            Self::Session { .. } | Self::SessionMerger { .. } => 1,
            _ => 0,
        }
    }
}
