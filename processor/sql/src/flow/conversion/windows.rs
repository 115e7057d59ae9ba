//! Moves the pages of a windowed aggregate from under their keys' hashes to under their windows.

use bytes::Bytes;
use logmill_runtime::State;
use logmill_types::Result;

use crate::cell;
use crate::flow::space::{self, PREFIX_BYTES};
use crate::plan::Plan;

pub(super) fn entries(plan: &Plan, node: usize, entries: &[(Bytes, Bytes)], state: &mut State) -> Result<()> {
    let layout = space::layout(plan, node);
    for (old_key, page) in entries {
        let (key, page_end) = cell::split(&old_key[PREFIX_BYTES + size_of::<u32>()..], plan.nodes[node].keying.width);
        state.put([&layout.state_key(key), page_end].concat().into(), page.clone(), None);
    }
    Ok(())
}
