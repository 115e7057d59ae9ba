//! Binds scalar calls. It tries user-defined functions, then binder expansions, our library, and finally DataFusion.

use std::collections::BTreeSet;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, Operator, ReturnFieldArgs, ScalarUDF, cast, lit};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
    OrderByExpr,
};
use logmill_expressions::{common_type, library};
use logmill_formats::ColumnType;
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorCode, Result};

use super::casts::unify;
use super::expression::{anonymous_row, array, if_else};
use super::operators::arithmetic;
use super::scope::Scope;
use super::typed::{Hint, Typed, call, cannot_take, type_names};
use super::{Purpose, aggregates, json, over, refuse, unnest, unsupported};
use crate::error::{SqlResult, did_you_mean};
use crate::functions::BASE;
use crate::user_functions::Declaration;

/// Each function's canonical name, with its aliases.
const ALIASES: [(&str, &[&str]); 25] = [
    ("array_cat", &["array_concat"]),
    ("btrim", &["trim"]),
    ("ceil", &["ceiling"]),
    ("coalesce", &["ifnull", "nvl"]),
    ("current_date", &["today"]),
    ("date_trunc", &["datetrunc"]),
    ("dayofmonth", &["day"]),
    ("extract", &["date_part", "datepart"]),
    ("length", &["char_length", "character_length"]),
    ("now", &["current_timestamp", "proctime", "statement_timestamp", "transaction_timestamp"]),
    ("current_time", &["localtime"]),
    ("power", &["pow"]),
    ("sign", &["signum"]),
    ("strpos", &["instr", "position"]),
    ("to_date", &["date"]),
    ("to_json", &["array_to_json", "row_to_json", "to_jsonb"]),
    ("trunc", &["truncate"]),
    ("approx_distinct", &["approx_count_distinct"]),
    ("avg", &["mean"]),
    ("bool_and", &["every"]),
    ("covar_samp", &["covar"]),
    ("percentile_cont", &["percentile", "quantile_cont"]),
    ("stddev", &["stddev_samp"]),
    ("var", &["var_samp", "var_sample", "variance"]),
    ("var_pop", &["var_population"]),
];

/// The functions that `Scope::scalar_call` expands into other expressions.
const EXPANDED: [&str; 12] = [
    "coalesce",
    "current_date",
    "current_time",
    "gen_random_uuid",
    "if",
    "localtimestamp",
    "make_array",
    "map",
    "mod",
    "now",
    "nvl2",
    "row",
];

const INTERVAL_FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

fn built_in_names() -> impl Iterator<Item = &'static str> {
    let aliases = ALIASES.iter().flat_map(|(_, aliases)| aliases.iter().copied());
    let own = library().names().filter(|name| name.chars().all(|it| it.is_alphanumeric() || it == '_'));
    let others = [&EXPANDED[..], &json::FUNCTIONS, &aggregates::FUNCTIONS, &over::FUNCTIONS, &unnest::FUNCTIONS];
    own.chain(aliases).chain(others.concat()).chain(BASE.scalar_functions().keys().map(String::as_str))
}

pub(crate) fn is_built_in(name: &str) -> bool {
    built_in_names().any(|known| known == name)
}

/// The name by which the binder knows a function. JSONB is the same type as JSON.
pub(super) fn usual_name(written: &ast::ObjectName) -> String {
    let parts: Vec<_> =
        written.0.iter().filter_map(|part| part.as_ident()).map(|part| fold_case(&part.value)).collect();
    resolve_alias(&parts.join(".").replace("jsonb_", "json_")).to_owned()
}

fn resolve_alias(name: &str) -> &str {
    ALIASES.iter().find(|(_, aliases)| aliases.contains(&name)).map_or(name, |(usual, _)| usual)
}

fn is_own(name: &str) -> bool {
    EXPANDED.contains(&name) || !library().named(name).is_empty()
}

/// Every built-in function, under one of its names.
pub fn function_names() -> BTreeSet<&'static str> {
    let usual = |name| match BASE.scalar_functions().get(name) {
        Some(function) if !is_own(resolve_alias(name)) => resolve_alias(function.name()),
        _ => resolve_alias(name),
    };
    built_in_names().map(usual).collect()
}

/// The contents of a call's parentheses.
#[derive(Default)]
pub(super) struct Arguments<'a> {
    pub values: Vec<&'a ast::Expr>,
    pub named: Vec<(String, &'a ast::Expr)>,
    pub has_star: bool,
    pub is_distinct: bool,
    pub order: &'a [OrderByExpr],
    pub nulls: Option<NullTreatment>,
}

impl<'a> Arguments<'a> {
    pub fn of_list(list: &'a [FunctionArg]) -> Result<Self> {
        let mut arguments = Self::default();
        for argument in list {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) if arguments.named.is_empty() => {
                    arguments.values.push(value)
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.len() == 1 => arguments.has_star = true,
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                    arguments.named.push((fold_case(&name.value), value))
                }
                other => return Err(unsupported(format!("the argument `{other}` in that place"))),
            }
        }
        Ok(arguments)
    }

    fn of(function: &'a ast::Function) -> Result<Self> {
        refuse([(function.parameters != FunctionArguments::None, "a call with two lists of arguments")])?;
        let list = match &function.args {
            FunctionArguments::None => return Ok(Self::default()),
            FunctionArguments::Subquery(_) => {
                return Err(unsupported(format!("`{function}`")).with_help("write (SELECT array_agg(…) FROM …)"));
            }
            FunctionArguments::List(list) => list,
        };
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let mut arguments = Self { is_distinct, nulls: function.null_treatment, ..Self::of_list(&list.args)? };
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(order) => arguments.order = order,
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => arguments.nulls = Some(*nulls),
                other => return Err(unsupported(format!("`{other}` in a call"))),
            }
        }
        Ok(arguments)
    }
}

impl Scope<'_, '_> {
    pub(super) fn function(&mut self, function: &ast::Function) -> Result<Typed> {
        let (name, mut arguments) = (usual_name(&function.name), Arguments::of(function)?);
        let written = function.name.0.last().and_then(|name| name.as_ident()).map(|name| fold_case(&name.value));
        let own = self.binder.user_functions.iter().find(|own| Some(own.name()) == written.as_deref()).cloned();
        if own.is_none()
            && (function.over.is_some() || over::FUNCTIONS.contains(&&*name) || aggregates::FUNCTIONS.contains(&&*name))
        {
            return self.aggregate_or_window(&name, function, &arguments);
        }
        let has_clause = function.over.is_some() || function.filter.is_some() || !function.within_group.is_empty();
        let has_modifier = arguments.has_star || arguments.is_distinct || arguments.nulls.is_some();
        if has_clause || has_modifier || !arguments.order.is_empty() {
            return Err(Error::invalid(format!("`{name}` is not an aggregate, so it takes only values")));
        }
        let is_window =
            |window: &&str| name.strip_prefix(window).is_some_and(|rest| ["", "_start", "_end"].contains(&rest));
        let is_digest =
            |call: &ast::Function| usual_name(&call.name).starts_with("sha") && is_built_in(&usual_name(&call.name));
        let mut args = Vec::new();
        match name.as_str() {
            _ if own.is_some() => {}
            _ if json::FUNCTIONS.contains(&&*name) => return self.json_call(&name, &arguments),
            _ if ["tumble", "hop", "session"].iter().any(is_window) => {
                return Err(Error::invalid(format!("`{name}` cannot stand in an expression")).with_help(
                    "write FROM TUMBLE(table, column, INTERVAL '1' HOUR), and GROUP BY window_start, window_end",
                ));
            }
            "timestampadd" | "timestampdiff" if let Some(ast::Expr::Identifier(unit)) = arguments.values.first() => {
                args.push(Typed::text(&unit.value));
                arguments.values.remove(0);
            }
            // In `encode(sha256(text), 'hex')` the digest must be raw bytes, not the usual hex text.
            "encode"
                if let Some(digest @ ast::Expr::Function(inner)) = arguments.values.first().copied()
                    && is_digest(inner) =>
            {
                let digest = self.expression(digest)?;
                let is_hex = digest.kind == ColumnType::String;
                args.push(if is_hex { call("decode", [digest, Typed::text("hex")])? } else { digest });
                arguments.values.remove(0);
            }
            _ => {}
        }
        args.extend(self.expressions(arguments.values)?);
        for (field, value) in arguments.named {
            let at = INTERVAL_FIELDS.iter().position(|known| *known == field).filter(|_| name == "make_interval");
            let at = at.ok_or_else(|| Error::invalid(format!("`{name}` has no parameter `{field}`")))?;
            args.resize(args.len().max(at + 1), Typed::integer(0));
            args[at] = self.expression(value)?;
        }
        match own {
            Some(own) => user_call(&own, args),
            None if unnest::FUNCTIONS.contains(&&*name) => self.unnested(&name, args, &function.to_string()),
            None => self.scalar_call(&name, args),
        }
    }

    /// Binds `now()`. It is constant throughout an ad hoc query, while a job uses the time of the current step.
    fn now(&self) -> Typed {
        let now = match self.binder.settings.purpose {
            Purpose::Query => lit(ScalarValue::TimestampMillisecond(Some(self.binder.session.broker.now()), None)),
            Purpose::Job | Purpose::Verification => self.binder.clock.call(),
        };
        Typed::new(now, &ColumnType::Timestamp { digits: 3 })
    }

    pub(super) fn scalar_call(&mut self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let is_utf8 = |name: &Typed| {
            name.constant().is_some_and(|it| it.to_string().replace('-', "").eq_ignore_ascii_case("utf8"))
        };
        match (name, &args[..]) {
            ("now", []) => Ok(self.now()),
            ("localtimestamp", []) => Ok(self.now().hinted(Hint::ClockTime)),
            ("current_date", []) => self.now().cast(&ColumnType::Date),
            ("current_time", []) => self.now().cast(&ColumnType::Time),
            ("unix_timestamp", []) => call(name, [self.now()]),
            ("to_unixtime", [time]) if matches!(time.kind, ColumnType::Timestamp { .. }) => {
                call("unix_timestamp", args)
            }
            ("age", [since]) => call(name, [self.now().cast(&ColumnType::Date)?, since.clone()]),
            ("timezone", [_, time]) if matches!(time.hint, Hint::ClockTime | Hint::LocalLiteral) => {
                Ok(call("instant in", args)?.hinted(Hint::None))
            }
            ("timezone" | "make_timestamp", _) => Ok(call(name, args)?.hinted(Hint::ClockTime)),
            ("date_trunc", [_, _, _]) => Ok(call(name, args)?.hinted(Hint::None)),

            ("if", [condition, then, otherwise]) => {
                if_else(condition.clone().require(&ColumnType::Boolean, "IF")?, then.clone(), otherwise.clone())
            }
            ("nvl2", [value, then, otherwise]) => {
                if_else(value.expr.clone().is_not_null(), then.clone(), otherwise.clone())
            }
            ("coalesce", [_, ..]) => first_not_null(args),
            ("mod", [left, right]) => arithmetic(left.clone(), Operator::Modulo, right.clone()),
            ("row", _) => anonymous_row(args),
            ("make_array", _) => array(args),
            ("map", _) => call("map of", args),
            ("gen_random_uuid", []) => self.scalar_call("uuid", args)?.cast(&ColumnType::Uuid),

            ("to_hex", [value]) if value.is_narrow() => call("to_hex of int", args),
            ("encode", [_, encoding]) if is_utf8(encoding) => call("convert_to", args),
            ("decode", [_, encoding]) if is_utf8(encoding) => call("convert_from", args),
            ("encode", [value, encoding]) if value.hint == Hint::Untyped => {
                call(name, [value.clone().cast(&ColumnType::Bytes)?, encoding.clone()])
            }
            ("concat" | "concat_ws", _) => {
                let shown =
                    |arg: Typed| if arg.hint == Hint::ClockTime { arg.cast(&ColumnType::String) } else { Ok(arg) };
                call(name, args.into_iter().map(shown).collect::<Result<Vec<_>>>()?)
            }

            _ if EXPANDED.contains(&name) => Err(cannot_take(name, &args)),
            _ if !library().named(name).is_empty() => call(name, args),
            _ if let Some(function) = BASE.scalar_functions().get(name) => match resolve_alias(function.name()) {
                usual if usual != name && is_own(usual) => self.scalar_call(usual, args),
                _ => datafusion_call(function, args),
            },
            _ => {
                let own = self.binder.session.catalog.functions.keys().map(String::as_str);
                let help = did_you_mean(name, own.chain(built_in_names().map(|name| -> &str { name })))
                    .unwrap_or_else(|| "docs/sql-functions.md lists them".to_owned());
                Err(Error::invalid(format!("there is no function `{name}`"))
                    .with_code(ErrorCode::UnknownFunction)
                    .with_help(help))
            }
        }
    }
}

pub(super) fn first_not_null(values: Vec<Typed>) -> Result<Typed> {
    let values = unify(values, "COALESCE")?;
    let first = values[0].with_expr(Expr::default());
    Ok(first.with_expr(coalesce().call(values.into_iter().map(|value| value.expr).collect())))
}

fn user_call(function: &ScalarUDF, args: Vec<Typed>) -> Result<Typed> {
    let declared = Declaration::of(function).ok_or_else(|| Error::internal("it is not a user's function"))?;
    let kinds: Vec<_> = declared.parameters.iter().map(|parameter| &parameter.kind).collect();
    let fits = |(arg, kind): (&Typed, &&ColumnType)| {
        let widens = common_type(&arg.kind, kind).is_some_and(|common| common.arrow() == kind.arrow());
        widens
            || arg.hint == Hint::Untyped
            || kind.is_number() && arg.kind.is_integer()
            || arg.kind.is_number() && kind.is_number() && !kind.is_integer()
    };
    if args.len() != kinds.len() || !args.iter().zip(&kinds).all(fits) {
        let wanted = kinds.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let (name, given) = (&declared.name, type_names(&args));
        return Err(Error::invalid(format!("`{name}` takes ({wanted}), and cannot take ({given})")));
    }
    let args = args.into_iter().zip(kinds).map(|(arg, kind)| Ok(arg.cast(kind)?.expr)).collect::<Result<_>>()?;
    Ok(Typed::new(function.call(args), &declared.returns))
}

/// Casts the arguments to the types that a DataFusion function expects. `coerce` receives their fields.
pub(super) fn coerced(
    name: &str,
    args: &[Typed],
    coerce: impl FnOnce(&[FieldRef]) -> datafusion::common::Result<Vec<FieldRef>>,
) -> Result<(Vec<Expr>, Vec<FieldRef>)> {
    let given: Vec<_> = args.iter().map(|arg| FieldRef::new(Field::new("argument", arg.kind.arrow(), true))).collect();
    let fields = coerce(&given).map_err(|_| cannot_take(name, args))?;
    let fit = |(arg, field): (&Typed, &FieldRef)| match field.data_type() {
        wanted if *wanted == arg.kind.arrow() => Ok(arg.expr.clone()),
        wanted
            if let Some(kind) =
                ColumnType::holding(wanted).filter(|kind| kind.arrow() == *wanted && *kind != ColumnType::Json) =>
        {
            Ok(arg.clone().cast(&kind)?.expr)
        }
        wanted => Ok(cast(arg.expr.clone(), wanted.clone())),
    };
    Ok((args.iter().zip(&fields).map(fit).collect::<Result<_>>()?, fields))
}

fn datafusion_call(function: &ScalarUDF, args: Vec<Typed>) -> Result<Typed> {
    let keeps_json = function.name() == "named_struct";
    let as_text =
        |arg: Typed| if arg.kind == ColumnType::Json && !keeps_json { arg.cast(&ColumnType::String) } else { Ok(arg) };
    let args = args.into_iter().map(as_text).collect::<Result<Vec<_>>>()?;
    let (exprs, fields) = coerced(function.name(), &args, |given| fields_with_udf(given, function))?;
    let constants: Vec<_> = exprs.iter().map(Expr::as_literal).collect();
    let result =
        function.return_field_from_args(ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &constants }).sql()?;
    Typed::foreign(function.call(exprs), result.data_type())
}
