//! Detects whether a statement that was planned by the first release would now produce different rows.
//!
//! The check looks at the statement's tokens, and prefers false positives. CHANGELOG.md lists the changes.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use logmill_catalog::Program;
use logmill_formats::ColumnType;

use crate::binder::is_built_in;
use crate::plan::Plan;

/// The functions whose results have not changed, and the keywords that can precede a parenthesis.
const UNCHANGED: &str = "abs approx_count_distinct approx_distinct array_agg bool_and bool_or btrim cardinality \
    char_length coalesce count dense_rank ends_with first_value if ifnull lag last_value length listagg lower ltrim max \
    md5 min named_struct nullif nvl rank replace row_number rtrim starts_with string_agg sum trim unnest upper";

/// Words whose meaning has changed, though they name no function.
const CHANGED_WORDS: [&str; 8] =
    ["cast", "try_cast", "extract", "zone", "similar", "current_date", "current_timestamp", "localtimestamp"];

pub(crate) fn changed_meaning(program: &Program) -> Option<String> {
    // Every newer plan has this field. That is the common case, so it is detected without decoding the plan.
    if program.plan.contains(r#""field_names":{"#) {
        return None;
    }
    let plan = Plan::decode(&program.plan).ok()?;
    if let Some(operator) = plan.wrong_under_ttl().ok()? {
        return Some(format!("its `state_ttl` may have made \"{operator}\" wrong, and no longer applies"));
    }
    let sources = plan.sources();
    if sources.iter().any(|source| source.reading.has_change_events()) {
        return Some("the first release planned it, and it rejects truncations and unchanged large values".to_owned());
    }
    let kinds: Vec<_> = sources.iter().flat_map(|source| &source.columns).map(|column| &column.kind).collect();
    let part = changed_part(&program.source, &kinds)?;
    Some(format!("the first release planned it, and its `{part}` may now give other rows"))
}

/// Finds a part of the statement whose meaning has changed. `kinds` are the types of the columns that it reads.
fn changed_part(statement: &str, kinds: &[&ColumnType]) -> Option<String> {
    let mut tokens = Tokenizer::new(&GenericDialect, statement).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let words: Vec<_> = tokens.iter().map(|token| token.to_string().to_lowercase()).collect();
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    let has_dates = kinds.contains(&&ColumnType::Date) || has(&["date"]);
    let word = |at: usize| words.get(at).map_or("", String::as_str);
    let is_comparison = |word: &str| ["=", "<>", "!=", "<", "<=", ">", ">=", "between", "in"].contains(&word);
    let has_changed = |at: usize| match (word(at), word(at + 1)) {
        (number, _) if matches!(tokens[at], Token::Number(..)) => number.parse::<u64>().is_err(),
        ("/" | "^" | "::" | "~" | "~*" | "!~" | "!~*", _) => true,
        ("||", _) => kinds.iter().any(|kind| **kind != ColumnType::String),
        ("using" | "natural", _) => has(&["left", "right", "full"]),
        ("+" | "-", "interval") => has_dates,
        (before, "interval") => is_comparison(before) || before == "*",
        (")", next) if is_comparison(next) => word(at + 2) == "(" && word(at + 3) != "select",
        (name, _) if CHANGED_WORDS.contains(&name) => true,
        (name, "(") => is_built_in(name) && !UNCHANGED.split(' ').any(|known| known == name),
        _ => false,
    };
    let at = (0..words.len()).find(|at| has_changed(*at))?;
    Some(if word(at + 1) == "interval" { format!("{} INTERVAL", tokens[at]) } else { tokens[at].to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_the_part_that_has_changed_and_passes_the_rest() {
        let cases = [
            (
                "SELECT k, count(*), sum(n) + 1 FROM TUMBLE(t, at, INTERVAL '1' HOUR) WHERE k <> '0.5/x' GROUP BY k",
                None,
            ),
            ("SELECT * FROM a JOIN b USING (k) WHERE b.at BETWEEN a.at AND a.at + INTERVAL '1' HOUR", None),
            ("SELECT price * 0.9 FROM t", Some("0.9")),
            ("SELECT AVG(n) FROM t", Some("AVG")),
            ("SELECT * FROM a LEFT JOIN b USING (k)", Some("USING")),
            ("SELECT arrived - sent > INTERVAL '3' DAY FROM t", Some("> INTERVAL")),
            ("SELECT at AT TIME ZONE 'CET' FROM t", Some("ZONE")),
            ("SELECT * FROM t WHERE at > now()", Some("now")),
            ("SELECT (a, b) = (c, d) FROM t", Some(")")),
        ];
        for (statement, part) in cases {
            assert_eq!(changed_part(statement, &[&ColumnType::Int]).as_deref(), part, "{statement}");
        }
    }
}
