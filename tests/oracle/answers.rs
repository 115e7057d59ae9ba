//! When two answers count as the same. Both are SQL's text of the value.
//!
//! Each difference that is let through here is listed under "Differences from PostgreSQL" in docs/sql.md.

/// A value, a NULL or an error.
pub type Answer = Result<Option<String>, String>;

pub type Row = Vec<Option<String>>;

/// Logmill refuses values beyond its types' ranges, which are narrower than PostgreSQL's.
const OUR_LIMITS: [&str; 4] =
    ["too large for DECIMAL", "an interval is out of range", "is outside the years 0 to 9999", "more than 32 MiB"];

/// Arithmetic with a literal has 64 bits here, and so does an argument that counts. Text can hold a zero byte.
const THEIR_LIMITS: [&str; 3] =
    ["integer out of range", "smallint out of range", "invalid byte sequence for encoding \"UTF8\": 0x00"];

/// A DECIMAL has its type's digits after the point, and a clock time that has been stored is an instant.
fn plain(text: &str) -> String {
    let text = text.trim_end_matches("+00");
    let has_fraction = text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.: ".contains(&byte));
    let text = if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    text.replace("+00 BC", " BC")
}

fn is_close(ours: &str, theirs: &str, tolerance: f64) -> bool {
    let (Ok(ours), Ok(theirs)) = (ours.parse::<f64>(), theirs.parse::<f64>()) else { return false };
    ours == theirs || (ours - theirs).abs() <= tolerance * theirs.abs().max(1e-3)
}

/// An expression's dates reach the year 199,000 here, and 294,276 in PostgreSQL.
fn is_past_our_calendar(text: &str) -> bool {
    text.split_once('-').and_then(|(year, _)| year.parse::<u32>().ok()).is_some_and(|year| year > 199_000)
}

pub fn differs(kind: &str, ours: &Answer, theirs: &Answer) -> bool {
    match (ours, theirs) {
        (Ok(Some(ours)), Ok(Some(theirs))) => match kind {
            "text" => ours != theirs,
            "bool" => !ours.eq_ignore_ascii_case(theirs),
            "json" => ours.replace(' ', "") != theirs.replace(' ', ""),
            "double" => ours != theirs && !is_close(ours, theirs, 0.0),
            "inexact" => ours != theirs && !is_close(ours, theirs, 1e-11),
            _ => plain(ours) != plain(theirs),
        },
        (Ok(ours), Ok(theirs)) => ours != theirs,
        (Err(ours), Ok(Some(theirs))) if is_past_our_calendar(theirs) => !ours.contains("is out of range"),
        (Err(ours), Ok(_)) => !OUR_LIMITS.iter().any(|limit| ours.contains(limit)),
        (Ok(_), Err(theirs)) => !THEIR_LIMITS.contains(&theirs.as_str()),
        (Err(ours), Err(_)) => ours.starts_with("refused"),
    }
}

/// Says how two results differ. Their order does not count.
pub fn rows_differ(mut ours: Vec<Row>, mut theirs: Vec<Row>) -> Option<String> {
    let is_same = |(ours, theirs): (&Option<String>, &Option<String>)| match ours.as_ref().zip(theirs.as_ref()) {
        Some((ours, theirs)) => plain(ours) == plain(theirs) || is_close(ours, theirs, 1e-9),
        None => ours == theirs,
    };
    ours.retain(|own| {
        theirs.iter().position(|other| own.iter().zip(other).all(is_same)).map(|at| theirs.remove(at)).is_none()
    });
    let first = |rows: &[Row]| format!("{} such as {:?}", rows.len(), &rows[..rows.len().min(3)]);
    (!ours.is_empty() || !theirs.is_empty()).then(|| format!("has {}, and lacks {}", first(&ours), first(&theirs)))
}
