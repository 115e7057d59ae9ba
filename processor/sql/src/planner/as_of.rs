//! Plans ASOF JOIN.

use datafusion::logical_expr::{self as df, Operator};
use logmill_types::Result;

use super::Planner;
use super::layout::Layout;
use super::relation::{Base, Facts};
use crate::plan::{AsOfJoin, Keying, Op, Port, Route};

impl Planner<'_> {
    pub(super) fn as_of_join(&mut self, join: &df::AsOfJoin) -> Result<super::Relation> {
        let (nearest, width) = (&join.match_condition, join.on.len());
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().map(|(left, right)| (left, right)).unzip();
        let mut layouts = Vec::new();
        for (input, keys, time) in [(&join.left, left_keys, &nearest.left), (&join.right, right_keys, &nearest.right)] {
            let relation = self.relation(input, false)?;
            let layout = layouts.push_mut(Layout::new(self, relation)?);
            for value in layout.relation.values(keys.into_iter().chain([time]), input.schema())? {
                layout.push(value);
            }
        }
        let (mut right, left) = (layouts.remove(1), layouts.remove(0));
        let (ties, (left_node, mut relation)) = (right.tie_breakers(false), left.finish(self)?);
        let matched = right.carry(relation.over.len())?;
        relation.extend(&matched);

        let ports = [left_node, right.node(self)?].map(|node| Port { node, route: Route::ByKey });
        let looks_ahead = matches!(nearest.op, Operator::Lt | Operator::LtEq);
        let op =
            Op::AsOfJoin(AsOfJoin { looks_ahead, is_strict: matches!(nearest.op, Operator::Lt | Operator::Gt), ties });
        relation.base =
            Base::Node(self.add(op, ports.into(), Keying { hashed: width, width }, relation.over.clone())?);
        relation.facts =
            Facts { in_order: false, shows_key: false, spread: Some((0..width).collect()), ..relation.facts };
        relation.facts.lose_time("ASOF JOIN");
        Ok(relation)
    }
}
