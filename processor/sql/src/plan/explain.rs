//! A job's plan and settings, for a person to read.

use logmill_formats::Column;
use logmill_proto::Result;
use logmill_proto::time::format_time;
use logmill_proto::units::format_duration;

use super::{Aggregate, Body, Emit, Expr, JobPlan, Start};
use crate::functions::StepClock;

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

fn show(expr: &Expr, over: &[Column]) -> Result<String> {
    Ok(expr.to_datafusion(&names(over), &StepClock::default())?.human_display().to_string())
}

impl JobPlan {
    /// Every setting that decides what the job writes and when, defaults included.
    pub fn settings(&self) -> Vec<(String, String)> {
        let (options, time) = (&self.options, self.source.event_time.as_ref());
        let start = match options.start {
            Start::Earliest => "earliest".to_owned(),
            Start::Latest(time) => format!("latest ({})", format_time(time)),
            Start::At(time) => format_time(time),
        };
        let emit = if self.follows_watermark() { options.emit } else { Emit::Update };
        let settings = [
            ("start", Some(start)),
            ("emit", Some(format!("{emit:?}").to_lowercase())),
            ("grace", Some(format_duration(options.grace))),
            ("on_error", Some(if options.fail_on_error { "fail" } else { "reject" }.to_owned())),
            (
                "watermark",
                Some(
                    time.map_or("none".to_owned(), |time| format!("{} - {}", time.column, format_duration(time.delay))),
                ),
            ),
            ("idle_timeout", time.map(|time| time.idle_timeout.map_or("never".to_owned(), format_duration))),
            ("idle_advance", time.map(|_| options.idle_advance.to_string())),
            ("max_future", time.map(|time| format_duration(time.max_future))),
            ("timezone", Some(self.source.reading.timezone.clone().unwrap_or_else(|| "UTC".to_owned()))),
            ("epoch_unit", Some(self.source.reading.epoch_unit.map_or("auto", |unit| unit.name()).to_owned())),
        ];
        settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    pub fn explain(&self) -> Result<Vec<String>> {
        let row = self.source.row_columns();
        let decoded =
            if self.source.columns.is_empty() { "no column".to_owned() } else { list(names(&self.source.columns)) };
        let mut lines = vec![format!("read {}, decoding {decoded}", self.source.table)];
        lines.extend(self.source.window.map(|window| format!("assign {}", window.describe())));
        for filter in &self.filters {
            lines.push(format!("keep rows where {}", show(filter, &row)?));
        }
        match &self.body {
            Body::Append { values, .. } => {
                lines.extend([self.write_line(values, &row)?, "output: append".to_owned(), "state: none".to_owned()]);
            }
            Body::Latest { key, values, .. } => {
                let key = list(names(&key.columns));
                lines.extend([
                    format!("shuffle by ({key}), and follow the latest row of each key"),
                    self.write_line(values, &row)?,
                    format!("output: upsert by ({key})"),
                    "state: unbounded, an entry for each key".to_owned(),
                ]);
            }
            Body::Aggregate(aggregate) => self.explain_aggregate(aggregate, &mut lines)?,
        }
        lines.extend(self.settings().into_iter().map(|(name, value)| format!("{name} = {value}")));
        Ok(lines)
    }

    fn write_line(&self, values: &[Expr], over: &[Column]) -> Result<String> {
        let shown = values.iter().zip(&self.columns).map(|(value, column)| {
            let value = show(value, over)?;
            Ok(if value == column.name { value } else { format!("{value} AS {}", column.name) })
        });
        Ok(format!("write {}", list(shown.collect::<Result<Vec<_>>>()?)))
    }

    fn explain_aggregate(&self, aggregate: &Aggregate, lines: &mut Vec<String>) -> Result<()> {
        let row = aggregate.row_columns();
        let calls = list(aggregate.calls.iter().map(|call| &call.result.name));
        lines.push(format!(
            "aggregate [{calls}] by ({}) in each task",
            list(aggregate.keys.iter().map(|key| &key.column.name))
        ));
        lines.push(format!("shuffle by ({}), and merge", list(aggregate.value_keys().map(|(column, _)| &column.name))));
        for filter in &aggregate.having {
            lines.push(format!("keep groups where {}", show(filter, &row)?));
        }
        lines.push(self.write_line(&aggregate.values, &row)?);
        lines.push(format!("output: upsert by ({})", list(aggregate.output_key.iter().map(|(name, _)| name))));
        let distinct = if aggregate.calls.iter().any(|call| call.distinct) { " and each distinct value" } else { "" };
        lines.push(match aggregate.is_windowed() {
            true => {
                format!("state: an entry for each group{distinct}, until the watermark passes its window and grace")
            }
            false => format!("state: unbounded, an entry for each group{distinct}"),
        });
        Ok(())
    }
}
