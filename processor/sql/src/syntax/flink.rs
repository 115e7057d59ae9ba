//! Flink's common function names, as the DataFusion expressions that they mean.

use datafusion::sql::sqlparser::ast::{
    CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value,
    ValueWithSpan,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use logmill_proto::units::parse_duration;
use logmill_proto::{Error, Result};

use super::rewrite::rewrite_bottom_up;
use crate::error::SqlResult;

/// Each uses each argument once, so nested calls cannot multiply.
fn template(name: &str, args: &[&Expr]) -> Result<Option<String>> {
    let micros = |arg: &str| format!("CAST(CAST({arg} AS TIMESTAMP(6)) AS BIGINT)");
    Ok(Some(match (name, args) {
        ("if", [_, _, _]) => "CASE WHEN $1 THEN $2 ELSE $3 END".to_owned(),
        ("year" | "quarter" | "month" | "week" | "hour" | "minute" | "second", [_]) => {
            format!("date_part('{name}', $1)")
        }
        ("dayofmonth", [_]) => "date_part('day', $1)".to_owned(),
        ("dayofyear", [_]) => "date_part('doy', $1)".to_owned(),
        ("dayofweek", [_]) => "date_part('dow', $1) + 1".to_owned(),
        ("mod", [_, _]) => "$1 % $2".to_owned(),
        ("ceiling", [_]) => "ceil($1)".to_owned(),
        ("truncate", [_]) => "trunc($1)".to_owned(),
        ("truncate", [_, _]) => "trunc($1, $2)".to_owned(),
        ("locate", [_, _]) => "strpos($2, $1)".to_owned(),
        ("regexp", [_, _]) => "regexp_like($1, $2)".to_owned(),
        ("regexp_extract", [_, _]) => "regexp_match($1, '(' || $2 || ')')[1]".to_owned(),
        ("regexp_extract", [_, _, _]) => "regexp_match($1, '(' || $2 || ')')[$3 + 1]".to_owned(),
        ("unix_timestamp", []) => "to_unixtime(now())".to_owned(),
        ("unix_timestamp", [_]) => "to_unixtime($1)".to_owned(),
        ("localtimestamp" | "proctime", []) => "now()".to_owned(),
        ("to_timestamp_ltz", [_, digits]) if digits.to_string() == "0" => "to_timestamp_seconds($1)".to_owned(),
        ("to_timestamp_ltz", [_, digits]) if digits.to_string() == "3" => "to_timestamp_millis($1)".to_owned(),
        ("timestampdiff", [unit, _, _]) => format!("({} - {}) / {}", micros("$3"), micros("$2"), micros_in(unit)?),
        ("timestampadd", [unit, _, _]) => format!("to_timestamp_micros({} + $2 * {})", micros("$3"), micros_in(unit)?),
        (
            "date_format" | "to_timestamp" | "to_date",
            [_, Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(pattern), .. })],
        ) if !pattern.contains('%') => {
            format!("{name}($1, '{}')", from_java_pattern(pattern)?)
        }
        _ => return Ok(None),
    }))
}

fn micros_in(unit: &Expr) -> Result<i64> {
    parse_duration(&format!("1 {unit}")).map(|millis| millis * 1000).map_err(|_| {
        Error::invalid(format!("`{unit}` is not a unit of fixed length"))
            .with_help("use SECOND, MINUTE, HOUR, DAY or WEEK")
    })
}

/// `yyyy-MM-dd` as `%Y-%m-%d`. The result has no quote in it.
fn from_java_pattern(pattern: &str) -> Result<String> {
    const FIELDS: [(&str, &str); 19] = [
        ("yyyy", "%Y"),
        ("yy", "%y"),
        ("MMMM", "%B"),
        ("MMM", "%b"),
        ("MM", "%m"),
        ("M", "%-m"),
        ("dd", "%d"),
        ("d", "%-d"),
        ("HH", "%H"),
        ("H", "%-H"),
        ("hh", "%I"),
        ("h", "%-I"),
        ("mm", "%M"),
        ("ss", "%S"),
        ("SSS", "%3f"),
        ("SSSSSS", "%6f"),
        ("a", "%p"),
        ("EEEE", "%A"),
        ("EEE", "%a"),
    ];
    let (mut translated, mut quoted) = (String::new(), false);
    for run in pattern.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b && *a != '\'') {
        let text = String::from_iter(run);
        match FIELDS.iter().find(|(java, _)| *java == text) {
            _ if run[0] == '\'' => quoted = !quoted,
            _ if quoted || !run[0].is_ascii_alphabetic() => translated += &text,
            Some((_, strftime)) => translated += strftime,
            None => {
                return Err(Error::invalid(format!("`{text}` in a date pattern is not supported"))
                    .with_help("use yyyy, MM, dd, HH, mm, ss and SSS, or a strftime pattern such as '%Y-%m-%d'"));
            }
        }
    }
    Ok(translated)
}

fn expand(template: &str, args: &[&Expr]) -> Result<Expr> {
    let mut expr = Parser::new(&GenericDialect).try_with_sql(template).sql()?.parse_expr().sql()?;
    rewrite_bottom_up(&mut expr, |part| {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = part
            && let Some(arg) = (1..).zip(args).find(|(number, _)| *name == format!("${number}"))
        {
            *part = Expr::Nested(Box::new((*arg.1).clone()));
        }
        Ok(())
    })?;
    Ok(Expr::Nested(Box::new(expr)))
}

/// Gives one of Flink's aggregates DataFusion's name.
pub(super) fn rename_aggregate(expr: &mut Expr) {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr else { return };
    let own = match name.to_string().as_str() {
        "approx_count_distinct" => "approx_distinct",
        "percentile" => "percentile_cont",
        "listagg" => "string_agg",
        _ => return,
    };
    if own == "string_agg" && list.args.len() == 1 {
        list.args.push(FunctionArg::Unnamed(Expr::value(Value::SingleQuotedString(",".to_owned())).into()));
    }
    *name = Ident::new(own).into();
}

/// What `expr` means, if it is one of Flink's functions.
pub(super) fn translate(expr: &Expr) -> Result<Option<Expr>> {
    let function = match expr {
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) } if *unit != DateTimeField::NoDateTime => {
            return expand(&format!("date_trunc('{unit}', $1)"), &[expr]).map(Some);
        }
        Expr::Function(function) if function.over.is_none() && function.filter.is_none() => function,
        _ => return Ok(None),
    };
    let name = function.name.to_string().to_ascii_lowercase();
    if ["tumble", "hop", "session"]
        .iter()
        .any(|window| name.strip_prefix(window).is_some_and(|rest| ["", "_start", "_end"].contains(&rest)))
    {
        return Err(Error::invalid(format!("`{name}` cannot stand in an expression"))
            .with_help("write FROM TUMBLE(table, column, INTERVAL '1' HOUR), and GROUP BY window_start, window_end"));
    }
    let given = if let FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
    let args = given
        .iter()
        .map(|arg| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) = arg { Some(arg) } else { None });
    let Some(args) = args.collect::<Option<Vec<_>>>() else { return Ok(None) };
    template(&name, &args)?.map(|template| expand(&template, &args)).transpose()
}
