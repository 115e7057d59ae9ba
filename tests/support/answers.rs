//! Comparing a view's rows with the batch engine's, for the cases that seeds make.

use serde_json::Value;

use super::json;

pub fn assert_same_rows(view: Vec<String>, batch: Vec<String>, case: &str) {
    let cells = |rows: Vec<String>| {
        let rows = rows.iter().map(|row| json(row).as_object().unwrap().values().cloned().collect::<Vec<_>>());
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|row| row.iter().map(Value::to_string).collect::<Vec<_>>());
        rows
    };
    let (view, batch) = (cells(view), cells(batch));
    let only_in = |own: &[Vec<Value>], other: &[Vec<Value>]| {
        Value::from_iter(own.iter().filter(|row| !other.contains(row)).take(3).cloned())
    };
    assert_eq!(view.len(), batch.len(), "{case}: view {}, batch {}", only_in(&view, &batch), only_in(&batch, &view));
    let is_same = |(a, b): (&Value, &Value)| match a.as_f64().zip(b.as_f64()).filter(|_| a.is_f64()) {
        Some((a, b)) => (a - b).abs() <= 1e-9 * a.abs().max(1.0),
        None => a == b,
    };
    for (ours, theirs) in view.iter().zip(&batch) {
        assert!(
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same),
            "{ours:?} is not {theirs:?}: {case}"
        );
    }
}
