//! Resolves the names in an expression, and collects the calls that later steps of the query compute.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::core::get_field;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{Ident, NamedWindowDefinition};
use logmill_formats::ColumnType;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorCode, Result};

use super::relation::{Named, Output, Relation, same_name, unqualified};
use super::typed::Typed;
use super::{Binder, free_name};
use crate::error::{SqlResult, did_you_mean};

/// The steps that compute a query's calls, in their order. A call can contain those of earlier steps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Row,
    Aggregate,
    Window,
    Unnest,
}

/// The deferred calls. In the expression that contained it, each call is replaced by a column with the call's name.
#[derive(Default)]
pub(super) struct Calls(pub Vec<(Step, String, Expr)>);

impl Calls {
    pub fn of(&self, step: Step) -> impl Iterator<Item = (&str, &Expr)> {
        self.0.iter().filter(move |(own, ..)| *own == step).map(|(_, name, expr)| (name.as_str(), expr))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|(_, name, _)| name.clone()).collect()
    }

    /// Registers a call, and returns the column that will hold its result.
    pub fn add(&mut self, step: Step, name: &str, call: Expr, input: &Relation) -> Expr {
        if let Some((name, _)) = self.of(step).find(|(_, known)| **known == call) {
            return unqualified(name);
        }
        let is_taken = |name: &str| {
            input.plan.schema().has_column_with_unqualified_name(name) || self.0.iter().any(|it| it.1 == name)
        };
        let name = free_name(&excerpt(name), is_taken);
        unqualified(&self.0.push_mut((step, name, call)).1)
    }

    /// The latest step whose calls the expression uses.
    pub fn step_of(&self, expr: &Expr) -> Step {
        let columns = expr.column_refs();
        let is_used = |name: &str| columns.iter().any(|column| column.relation.is_none() && column.name == name);
        self.0.iter().filter(|(_, name, _)| is_used(name)).map(|(step, ..)| *step).max().unwrap_or(Step::Row)
    }
}

pub(super) struct Scope<'a, 'b> {
    pub binder: &'a mut Binder<'b>,
    pub input: &'a Relation,
    /// The query's own outputs, which its later clauses can name too.
    pub outputs: Vec<Output>,
    pub windows: &'a [NamedWindowDefinition],
    pub calls: Calls,
    /// The clause that is being bound, and the latest step whose calls it may contain.
    place: (&'static str, Step),
}

impl<'a, 'b> Scope<'a, 'b> {
    pub fn new(binder: &'a mut Binder<'b>, input: &'a Relation, clause: &'static str) -> Self {
        Self { binder, input, outputs: Vec::new(), windows: &[], calls: Calls::default(), place: (clause, Step::Row) }
    }

    pub fn within<T>(
        &mut self,
        clause: &'static str,
        latest: Step,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let around = std::mem::replace(&mut self.place, (clause, latest));
        let bound = bind(self);
        self.place = around;
        bound
    }

    pub fn clause(&self) -> &'static str {
        self.place.0
    }

    /// Fails unless the clause can have a call of this step. `shown` is the call as it is written.
    pub fn allow(&self, step: Step, shown: &str) -> Result<()> {
        if step <= self.place.1 {
            return Ok(());
        }
        let help = match (step, self.place.0) {
            (Step::Aggregate, "WHERE") => "put a condition on an aggregate in HAVING",
            _ => "compute it in a subquery, and use that column",
        };
        Err(Error::invalid(format!("`{}` cannot stand in {}", excerpt(shown), self.place.0)).with_help(help))
    }

    /// Resolves the column that `names` begins with. Any remaining names select fields of a ROW.
    pub fn column(&self, names: &[Ident]) -> Result<Output> {
        let names = match names {
            [schema, table, _, ..]
                if same_name(&schema.value, "public")
                    && self.input.has_table(&table.value)
                    && !self.input.has_table("public") =>
            {
                &names[1..]
            }
            _ => names,
        };
        let (first, second) = (&names[0].value, names.get(1).map(|name| &name.value));
        for (depth, input) in [self.input].into_iter().chain(self.binder.outer.iter().rev()).enumerate() {
            let qualified = second.map(|name| input.find(Some(first), name)).transpose()?.flatten();
            let found = match qualified {
                Some(column) => Some((column, 2)),
                None => input.find(None, first)?.or_else(|| only_value(input, first)).map(|column| (column, 1)),
            };
            let (name, value, used) = match found {
                Some((column, used)) if depth == 0 => (&column.name, column.value.clone(), used),
                Some((column, used)) => (&column.name, as_outer(&column.value, input)?, used),
                None if let Some(output) = self.outputs.iter().find(|it| depth == 0 && same_name(&it.name, first)) => {
                    self.allow(self.calls.step_of(&output.value.expr), &output.name)?;
                    (&output.name, output.value.clone(), 1)
                }
                None if second.is_some() && input.has_table(first) => break,
                None => continue,
            };
            return names[used..]
                .iter()
                .try_fold(Output { name: name.clone(), value }, |row, name| field(row.value, &name.value));
        }
        Err(self.unknown(names))
    }

    fn unknown(&self, names: &[Ident]) -> Error {
        let (written, last) =
            (names.iter().map(|name| name.value.as_str()).collect::<Vec<_>>().join("."), &names[names.len() - 1].value);
        let table = Some(names[0].value.as_str()).filter(|table| names.len() > 1 && self.input.has_table(table));
        let known =
            self.input.columns_in(table).map(|column| column.name.as_str()).filter(|name| !name.starts_with('\0'));
        let all = || format!("the columns here are: {}", known.clone().collect::<Vec<_>>().join(", "));
        let help = match did_you_mean(last, known.clone().filter(|name| name != last)) {
            _ if names.len() > 1 && table.is_none() => format!("no table or column here is named `{}`", names[0].value),
            _ if names[0].quote_style == Some('"') => format!("for text, write '{last}'. Otherwise {}", all()),
            similar => similar.unwrap_or_else(all),
        };
        Error::invalid(format!("there is no column `{written}`")).with_code(ErrorCode::UnknownColumn).with_help(help)
    }
}

/// Finds a table's only column if it is `value`, so that in `json_array_elements(…) AS e` a bare `e` refers to it.
fn only_value<'a>(input: &'a Relation, table: &str) -> Option<&'a Named> {
    let column = input.find(Some(table), "value").ok()??;
    (input.columns_in(Some(table)).count() == 1).then_some(column)
}

/// Rewrites a value as the outer reference that a subquery uses for it.
pub(super) fn as_outer(value: &Typed, input: &Relation) -> Result<Typed> {
    let outer = value.expr.clone().transform_up(|part| match part {
        Expr::Column(column) => {
            let field =
                input.plan.schema().qualified_field_from_column(&column)?.1.as_ref().clone().with_nullable(true);
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field.into(), column)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(value.with_expr(outer.sql()?.data))
}

/// A field of a ROW, under the name that it was declared with.
pub(super) fn field(row: Typed, name: &str) -> Result<Output> {
    let ColumnType::Row(fields) = &row.kind else {
        return Err(Error::invalid(format!("{} has no field `{name}`", row.kind))
            .with_help("only a ROW has fields. For JSON, write ->> 'name'"));
    };
    let field = &fields[crate::table::find_column(fields, name)?];
    let value = Typed::new(get_field().call(vec![row.expr, lit(&field.name)]), &field.kind);
    Ok(Output { name: field.name.clone(), value })
}
