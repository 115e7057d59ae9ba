//! Binds UNNEST and the other functions that return a row for each element of an array.

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableAlias, TableFactor};
use logmill_formats::ColumnType;
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use super::calls::{Arguments, usual_name};
use super::joins::both_sides;
use super::relation::{Named, Relation, columns_of, project, unqualified};
use super::scope::{Calls, Scope, Step, field};
use super::tables::alias_or;
use super::typed::{Typed, call, type_names};
use super::{Binder, refuse};
use crate::error::SqlResult;

pub(super) const FUNCTIONS: [&str; 6] = [
    "unnest",
    "json_array_elements",
    "json_array_elements_text",
    "json_object_keys",
    "regexp_split_to_table",
    "string_to_table",
];

/// For each entry of `FUNCTIONS`, the library function that returns its rows as an array.
const ARRAY_FUNCTIONS: [&str; 6] =
    ["", "elements of", "texts of", "keys of", "regexp_split_to_array", "string_to_array"];

/// A call of one of `FUNCTIONS` in a FROM clause.
pub(super) struct Unnest<'a> {
    function: String,
    args: Vec<&'a ast::Expr>,
    alias: Option<&'a TableAlias>,
    has_ordinality: bool,
}

impl<'a> Unnest<'a> {
    pub fn of(factor: &'a TableFactor) -> Result<Option<Self>> {
        let (function, args, alias, has_ordinality) = match factor {
            TableFactor::UNNEST { alias, array_exprs, with_offset, with_ordinality, .. } => {
                refuse([(*with_offset, "WITH OFFSET")])?;
                ("unnest".to_owned(), array_exprs.iter().collect(), alias, *with_ordinality)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. }
            | TableFactor::Table {
                name,
                args: Some(ast::TableFunctionArgs { args, settings: None }),
                with_ordinality,
                alias,
                sample: None,
                ..
            } if FUNCTIONS.contains(&usual_name(name).as_str()) => {
                let arguments = Arguments::of_list(args)?;
                refuse([(!arguments.named.is_empty(), "a named argument of this function")])?;
                (usual_name(name), arguments.values, alias, *with_ordinality)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { function, args, alias: alias.as_ref(), has_ordinality }))
    }
}

/// Returns the arrays that the function unnests, each with its element type.
fn arrays(function: &str, args: Vec<Typed>) -> Result<Vec<(Typed, ColumnType)>> {
    let at = FUNCTIONS.iter().position(|known| *known == function).filter(|at| *at > 0);
    let arrays = if let Some(at) = at { vec![call(ARRAY_FUNCTIONS[at], args)?] } else { args };
    let item = |array: &Typed| {
        if let ColumnType::Array(item) = &array.kind { Some((array.clone(), ColumnType::clone(item))) } else { None }
    };
    let all = arrays.iter().map(item).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    all.ok_or_else(|| {
        Error::invalid(format!("UNNEST takes arrays, and has ({})", type_names(&arrays)))
            .with_help("for a map, unnest map_entries(m)")
    })
}

/// Adds a named column for the elements of each array. Several arrays are zipped.
pub(super) fn unnest(
    plan: LogicalPlan,
    arrays: Vec<(String, Expr)>,
    null_handling: NullHandling,
) -> Result<LogicalPlan> {
    let columns = arrays.iter().map(|(name, _)| Column::new_unqualified(name)).collect();
    let all: Vec<_> = columns_of(&plan).chain(arrays.into_iter().map(|(name, array)| array.alias(name))).collect();
    let options = UnnestOptions { null_handling, ..Default::default() };
    LogicalPlanBuilder::from(project(plan, all)?)
        .unnest_columns_with_options(columns, options)
        .and_then(LogicalPlanBuilder::build)
        .sql()
}

/// Adds the UNNEST calls of a SELECT list to the plan.
pub(super) fn add_unnests(plan: LogicalPlan, calls: &Calls) -> Result<LogicalPlan> {
    let arrays: Vec<_> = calls.of(Step::Unnest).map(|(name, array)| (name.to_owned(), array.clone())).collect();
    if arrays.is_empty() { Ok(plan) } else { unnest(plan, arrays, NullHandling::Drop) }
}

impl Scope<'_, '_> {
    /// Binds a call of UNNEST or a similar function in a SELECT list.
    pub(super) fn unnested(&mut self, function: &str, args: Vec<Typed>, shown: &str) -> Result<Typed> {
        self.allow(Step::Unnest, shown)?;
        let mut arrays = arrays(function, args)?;
        let is_nested = self.calls.step_of(&arrays[0].0.expr) == Step::Unnest;
        refuse([(arrays.len() > 1 || is_nested, "UNNEST of two arrays, or of another UNNEST, in a SELECT list")])?;
        let (array, item) = arrays.remove(0);
        Ok(Typed::new(self.calls.add(Step::Unnest, shown, array.expr, self.input), &item))
    }
}

impl Binder<'_> {
    /// Repeats each row of `left` for each of its elements. With `keeps_empty`, a row without any stays once.
    pub(super) fn unnest_beside(
        &mut self,
        left: Relation,
        written: &Unnest<'_>,
        keeps_empty: bool,
    ) -> Result<Relation> {
        let args = Scope::new(self, &left, "UNNEST").expressions(written.args.iter().copied())?;
        let (mut arrays, alias) = (arrays(&written.function, args)?, alias_or(written.alias, &written.function));
        let width = arrays.len();
        if written.has_ordinality {
            refuse([(width > 1, "WITH ORDINALITY after several arrays")])?;
            arrays.push((call("positions of", [arrays[0].0.clone()])?, ColumnType::BigInt));
        }
        let qualifier = self.qualifier(&fold_case(&alias.name.value))?;
        let name = |at: usize| {
            if at == 0 { format!("element of {qualifier}") } else { format!("element {} of {qualifier}", at + 1) }
        };
        let named = arrays.iter().enumerate().map(|(at, (array, _))| (name(at), array.expr.clone())).collect();
        let null_handling = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let plan = unnest(left.plan, named, null_handling)?;

        let element = |at: usize| Typed::new(unqualified(&name(at)), &arrays[at].1);
        let own_name = if written.function.starts_with("json_array") { "value" } else { &alias.name.value };
        let mut columns = match &arrays[0].1 {
            // A ROW's fields become the columns, unless the element is given one name.
            ColumnType::Row(fields) if width == 1 && alias.columns.len() != arrays.len() => {
                let column = |name: &str| field(element(0), name).map(|it| Named::new(None, &it.name, it.value));
                fields.iter().map(|it| column(&it.name)).collect::<Result<_>>()?
            }
            _ => (0..width).map(|at| Named::new(None, own_name, element(at))).collect::<Vec<_>>(),
        };
        columns.extend(written.has_ordinality.then(|| Named::new(None, "ordinality", element(1))));
        let elements = Relation { plan, columns }.renamed(Some(&alias))?;
        Ok(Relation { columns: both_sides(&left.columns, &elements)?, plan: elements.plan })
    }
}
