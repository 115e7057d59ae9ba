//! Plans `JOIN table FOR SYSTEM_TIME AS OF time`.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{self as df, Expr as Df, ExprSchemable};
use logmill_types::{Error, Result};

use super::Planner;
use super::join::conditions;
use super::layout::Layout;
use super::relation::{Base, Meaning, Relation, Role, Value};
use super::scan::{misplaced_as_of, no_event_time};
use crate::batch::AsOf;
use crate::error::SqlResult;
use crate::expr::convert::unsupported;
use crate::optimizer::is_broadcast;
use crate::plan::explain::names;
use crate::plan::{Changes, Keying, Op, Port, Route, Temporal};

/// Returns the left-side value for each column of the table's key. Other equalities are added to `conditions`.
fn lookup_key(
    join: &df::Join,
    sides: [&Relation; 2],
    columns: &[(usize, usize)],
    conditions: &mut Vec<Df>,
) -> Result<Vec<(usize, Value)>> {
    let (mut key, schemas) = (Vec::<(usize, Value)>::new(), [join.left.schema(), join.right.schema()]);
    for (left, right) in &join.on {
        // A key that was widened for the comparison is looked up in its own type, and then compared.
        let (own, is_cast) = if let Df::Cast(cast) = right { (&*cast.expr, true) } else { (right, false) };
        let own_type = own.get_type(schemas[1]).sql()?;
        let is_exact = !is_cast
            || (own_type.is_integer() || own_type.is_temporal() || own_type.is_decimal())
                && !right.get_type(schemas[1]).sql()?.is_floating();
        let column = sides[1].value(own, schemas[1])?.expr.as_column().filter(|_| is_exact);
        let part = columns.iter().find(|(at, part)| Some(*at) == column && key.iter().all(|(known, _)| known != part));
        if let Some((_, part)) = part {
            let wanted = if is_cast { df::try_cast(left.clone(), own_type) } else { left.clone() };
            key.push((*part, sides[0].value(&wanted, schemas[0])?));
        }
        // Equality with NULL never holds, and a key may be NULL.
        conditions.push(match join.null_equality {
            NullEquality::NullEqualsNull => {
                df::binary_expr(left.clone(), df::Operator::IsNotDistinctFrom, right.clone())
            }
            _ if part.is_some() && !is_cast => left.clone().is_not_null(),
            _ => left.clone().eq(right.clone()),
        });
    }
    key.sort_by_key(|(part, _)| *part);
    Ok(key)
}

impl Planner<'_> {
    /// Plans a join by processing time whose keys are not the table's.
    fn lookup_join(&mut self, join: &df::Join, left: Relation, mut right: Relation) -> Result<Relation> {
        if let Base::Table(table) = &mut right.base {
            (table.as_of, self.inputs[table.input].is_preloaded) = (None, true);
        }
        let (mut left, mut right, width) = (Layout::of(left), Layout::new(self, right)?, join.on.len());
        for (own, theirs) in &join.on {
            left.push(left.relation.value(own, join.left.schema())?);
            right.push(right.relation.value(theirs, join.right.schema())?);
        }
        let (rows, mut relation) = left.finish(self)?;
        let found = right.carry(relation.over.len())?;
        relation.extend(&found);
        let ports = [rows, right.node(self)?].map(|node| Port { node, route: Route::ByKey });
        let condition = relation.tests(&conditions(join), &join.left.schema().join(join.right.schema()).sql()?)?;
        let op = Op::Lookup(Temporal { as_of: None, condition, keeps_unmatched: join.join_type == JoinType::Left });
        relation.base =
            Base::Node(self.add(op, ports.into(), Keying { hashed: width, width }, relation.over.clone())?);
        let facts = &mut relation.facts;
        facts.key = facts.key.take().zip(found.facts.key).map(|(own, theirs)| [own, theirs].concat());
        (facts.in_order, facts.shows_key, facts.spread) = (false, false, Some((0..width).collect()));
        Ok(relation)
    }

    pub(super) fn temporal_join(&mut self, join: &df::Join, left: Relation, right: Relation) -> Result<Relation> {
        let Base::Table(table) = right.base.clone() else { return Err(misplaced_as_of()) };
        let is_supported = matches!(join.join_type, JoinType::Inner | JoinType::Left);
        let key = table.key.clone().filter(|_| is_supported).ok_or_else(misplaced_as_of)?;
        if left.facts.changes {
            return Err(unsupported("a temporal join of rows that can change").with_help("use a regular join"));
        }
        let (name, mut conditions, width) = (&table.source.table, conditions(join), key.columns.len());
        let lookup = lookup_key(join, [&left, &right], &table.key_columns(), &mut conditions)?;
        if lookup.len() < width {
            let is_by_arrival = match &table.as_of {
                Some(AsOf::Column(column)) => {
                    let time = left.value(&Df::Column(column.clone()), join.left.schema())?;
                    left.role(&time).is_some_and(|role| role.meaning == Meaning::Arrival)
                }
                _ => true,
            };
            if is_by_arrival && !join.on.is_empty() && join.null_equality == NullEquality::NullEqualsNothing {
                return self.lookup_join(join, left, right);
            }
            let problem =
                format!("a temporal join must give the whole key of `{name}`, which is ({})", names(&key.columns));
            return Err(
                Error::invalid(problem).with_help("compare each of its columns with = in ON, or use a regular join")
            );
        }

        let mut layout = Layout::of(left);
        lookup.into_iter().for_each(|(_, value)| _ = layout.push(value));
        let mut as_of = None;
        if let Some(AsOf::Column(column)) = &table.as_of {
            let time = layout.relation.value(&Df::Column(column.clone()), join.left.schema())?;
            match layout.relation.role(&time) {
                Some(Role { meaning: Meaning::Arrival, .. }) => {}
                Some(_) if table.source.event_time.is_none() => {
                    return Err(Error::invalid(format!("`{name}` has no watermark, so its rows have no versions in time"))
                        .with_help("add WATERMARK FOR a column to it, or join its latest rows with FOR SYSTEM_TIME AS OF PROCTIME()"));
                }
                Some(role) if role.is_time() => {
                    self.wait_in_order(&role);
                    let is_held = |(at, other): &(usize, Role)| {
                        time.expr.as_column() == Some(*at) || !role.unchecked.is_empty() && other.is_window()
                    };
                    layout.relation.facts.roles.retain(is_held);
                    layout.relation.facts.note_waiting_by(time.expr.as_column());
                    as_of = Some(time.clock(layout.place(time.clone())));
                }
                _ => return Err(no_event_time("a temporal join", &time)),
            }
        }
        let input = &mut self.inputs[table.input];
        *if as_of.is_some() { &mut input.holds_watermark } else { &mut input.is_preloaded } = true;

        let (rows, mut relation) = layout.finish(self)?;
        let (changes, right) =
            self.changes(right, &table, Changes { key, by_event_time: as_of.is_some() }, relation.over.len())?;
        relation.extend(&right);
        let routes = if is_broadcast(&join.right) { [Route::Local, Route::Broadcast] } else { [Route::ByKey; 2] };
        let ports = vec![Port { node: rows, route: routes[0] }, Port { node: changes, route: routes[1] }];
        let condition = relation.tests(&conditions, &join.left.schema().join(join.right.schema()).sql()?)?;
        let op = Op::Temporal(Temporal { as_of, condition, keeps_unmatched: join.join_type == JoinType::Left });
        relation.base = Base::Node(self.add(op, ports, Keying { hashed: width, width }, relation.over.clone())?);
        let facts = &mut relation.facts;
        (facts.in_order, facts.shows_key) = (false, false);
        facts.spread = (routes[0] == Route::ByKey).then(|| (0..width).collect());
        Ok(relation)
    }
}
