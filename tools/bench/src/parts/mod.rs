//! What can be measured.

pub mod compare;
pub mod failover;
pub mod footprint;
pub mod limits;
pub mod neighbours;
pub mod recovery;
pub mod scale;
pub mod steadiness;
pub mod transport;
