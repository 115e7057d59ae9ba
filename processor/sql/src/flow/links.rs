//! Where each node's rows and watermark go.

use logmill_types::time::{BEGINNING, Millis};

use crate::plan::{Plan, Route};

/// How a node's output goes on.
#[derive(Clone)]
pub(super) struct Link {
    /// Each is a node and its port. If there are several, the route is local.
    pub readers: Vec<(usize, usize)>,
    pub route: Route,
    /// Its rows are sent in the step that reads their records, so the tasks' own signals are its watermark.
    pub is_direct: bool,
    /// An operator after it waits for event time, and not only for the end of the input.
    pub needs_time: bool,
    /// How far its watermark is behind the job's, once all that is due is done.
    pub lag: Millis,
    pub watermark: Millis,
}

pub(super) fn links(plan: &Plan) -> Vec<Link> {
    let unused = Link {
        readers: Vec::new(),
        route: Route::Local,
        is_direct: false,
        needs_time: false,
        lag: 0,
        watermark: BEGINNING,
    };
    let mut links = vec![unused; plan.nodes.len()];
    for (id, node) in plan.nodes.iter().enumerate() {
        let lag = node.inputs.iter().map(|input| links[input.node].lag).max().unwrap_or(plan.options.grace);
        (links[id].lag, links[id].is_direct) = (lag + node.op.lag(), plan.is_direct(id));
    }
    links[plan.nodes.len() - 1].needs_time = plan.view_time.is_some();
    for (to, node) in plan.nodes.iter().enumerate().rev() {
        let needs_time = links[to].needs_time || node.op.waits_for_watermark();
        for (port, input) in node.inputs.iter().enumerate() {
            let link = &mut links[input.node];
            link.readers.push((to, port));
            (link.route, link.needs_time) = (input.route, link.needs_time || needs_time);
        }
    }
    links.pop();
    links
}
