//! A ROW's fields keep their spelling, and a query names them in any letter case.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference};
use datafusion::functions::core::get_field;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use logmill_proto::catalog::fold_case;

#[derive(Debug)]
pub(crate) struct FieldsInAnyCase;

fn field<'a>(of: &'a DataType, name: &str) -> Option<&'a Field> {
    let DataType::Struct(fields) = of else { return None };
    let exact = fields.iter().find(|field| field.name() == name);
    exact.or_else(|| fields.iter().find(|field| fold_case(field.name()) == fold_case(name))).map(|field| &**field)
}

impl ExprPlanner for FieldsInAnyCase {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name: ScalarValue::Utf8(Some(name)) } = &mut access.field_access
            && let Ok(of) = access.expr.get_type(schema)
            && let Some(field) = field(&of, name)
        {
            name.clone_from(field.name());
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        column: &Field,
        table: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut expr, mut at) = (Expr::Column(Column::from((table, column))), Some(column));
        for name in names {
            at = at.and_then(|of| field(of.data_type(), name));
            expr = get_field().call(vec![expr, lit(at.map_or(name, Field::name))]);
        }
        Ok(PlannerResult::Planned(expr))
    }
}
