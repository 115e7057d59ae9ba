//! Renders a job's plan and settings as readable text.

use logmill_catalog::Requirements;
use logmill_formats::{Column, Format};
use logmill_types::Result;
use logmill_types::time::Millis;
use logmill_types::units::format_duration;

use super::{Aggregate, Body, Emit, JobOptions, JobPlan, Plan, Source};
use crate::error::SqlResult;
use crate::expr::Expr;
use crate::functions::{StepClock, as_written};

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn names(columns: &[Column]) -> String {
    list(columns.iter().map(|column| &column.name))
}

pub(crate) fn show(expr: &Expr, over: &[Column]) -> Result<String> {
    let names: Vec<_> = over.iter().map(|column| column.name.clone()).collect();
    Ok(as_written(expr.to_datafusion(&names, &StepClock::default())?).sql()?.human_display().to_string())
}

pub(crate) fn read_lines(source: &Source) -> Vec<String> {
    let decoded = if source.columns.is_empty() { "no column".to_owned() } else { names(&source.columns) };
    let window = source.window.map(|window| format!("assign {}", window.describe()));
    [format!("read {}, decoding {decoded}", source.table)].into_iter().chain(window).collect()
}

fn table_settings(source: &Source) -> [(&'static str, Option<String>); 6] {
    let time = source.event_time.as_ref();
    let watermark = time.map_or("none".to_owned(), |time| match time.from_view {
        true => format!("{} of the view's next window", time.column),
        false => format!("{} - {}", time.column, format_duration(time.delay)),
    });
    let time = time.filter(|time| !time.from_view);
    [
        ("watermark", Some(watermark)),
        ("idle_timeout", time.map(|time| time.idle_timeout.map_or("never".to_owned(), format_duration))),
        ("max_future", time.map(|time| format_duration(time.max_future))),
        ("format", Some(&source.reading.layout.value).filter(|it| **it != Format::Json).map(|it| it.name().to_owned())),
        ("timezone", Some(source.reading.timezone.clone().unwrap_or_else(|| "UTC".to_owned()))),
        ("epoch_unit", Some(source.reading.epoch_unit.map_or("auto", |unit| unit.name()).to_owned())),
    ]
}

/// Lists a job's settings. If the job reads several tables, each table's settings are prefixed with its name.
pub(crate) fn settings(
    options: &JobOptions,
    has_windows: bool,
    state_ttl: Option<Millis>,
    sources: &[&Source],
) -> Vec<(String, String)> {
    let start = options.start.to_string();
    let emit = if has_windows { options.emit } else { Emit::Update };
    let has_event_time = sources.iter().any(|source| source.event_time.is_some());
    let own = [
        ("start", Some(start)),
        ("emit", Some(format!("{emit:?}").to_lowercase())),
        ("grace", Some(format_duration(options.grace))),
        ("on_error", Some(if options.fail_on_error { "fail" } else { "reject" }.to_owned())),
        ("idle_advance", has_event_time.then(|| options.idle_advance.to_string())),
        ("state_ttl", Some(state_ttl.map_or("none".to_owned(), format_duration))),
    ];
    let of_tables = sources.iter().flat_map(|source| {
        let prefix = if sources.len() > 1 { format!("{}.", source.table) } else { String::new() };
        table_settings(source).map(|(name, value)| (format!("{prefix}{name}"), value))
    });
    let all = own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(of_tables);
    all.filter_map(|(name, value)| Some((name, value?))).collect()
}

impl Plan {
    /// Every setting that decides what the job writes and when, defaults included.
    pub fn settings(&self) -> Vec<(String, String)> {
        let mut settings = match self {
            Self::OneStage(plan) => settings(&plan.options, plan.follows_watermark(), None, &[&plan.source]),
            Self::Graph(graph) => graph.settings(),
        };
        let zone = self.windows().first().map(|window| window.calendar.zone.map_or("UTC".to_owned(), String::from));
        settings.extend(zone.map(|zone| ("window_timezone".to_owned(), zone)));
        let Requirements { followed_views, functions, modules, .. } = self.requirements();
        let named = |name: &'static str, values: Vec<String>| values.into_iter().map(move |it| (name.to_owned(), it));
        settings.extend(named("watermark_from", followed_views));
        settings.extend(self.encoding().into_iter().flat_map(|encoding| encoding.settings()));
        settings.extend(named("function", functions).chain(named("module", modules)));
        settings
    }

    pub fn requirements(&self) -> Requirements {
        let (functions, modules) = crate::user_functions::called_by(&self.encode());
        let (modules, functions) = (Vec::from_iter(modules), Vec::from_iter(functions));
        let followed_views = self.followed_views().into_iter().map(str::to_owned).collect();
        let shuffles = if let Self::Graph(graph) = self { Some(graph.shuffles()) } else { None };
        let subjects = self.encoding().map(|encoding| encoding.subjects()).unwrap_or_default();
        Requirements { modules, functions, followed_views, shuffles, subjects, ..Requirements::default() }
    }

    pub fn explain(&self) -> Result<Vec<String>> {
        let mut lines = match self {
            Self::OneStage(plan) => plan.explain()?,
            Self::Graph(graph) => graph.explain()?,
        };
        lines.extend(self.settings().into_iter().map(|(name, value)| format!("{name} = {value}")));
        Ok(lines)
    }
}

impl JobPlan {
    fn explain(&self) -> Result<Vec<String>> {
        let (row, mut lines) = (self.source.row_columns(), read_lines(&self.source));
        for filter in &self.filters {
            lines.push(format!("keep rows where {}", show(filter, &row)?));
        }
        match &self.body {
            Body::Append { values, .. } => {
                lines.extend([self.write_line(values, &row)?, "output: append".to_owned(), "state: none".to_owned()]);
            }
            Body::Latest { key, values, .. } => {
                let key = names(&key.columns);
                lines.extend([
                    format!("shuffle by ({key}), and follow the latest row of each key"),
                    self.write_line(values, &row)?,
                    format!("output: upsert by ({key})"),
                    "state: unbounded, an entry for each key".to_owned(),
                ]);
            }
            Body::Aggregate(aggregate) => self.explain_aggregate(aggregate, &mut lines)?,
        }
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
        let used = aggregate.calls.iter().enumerate().filter(|(at, _)| aggregate.uses_call(*at));
        let calls = list(used.map(|(_, call)| &call.result.name));
        lines.push(format!("aggregate [{calls}] by ({}) in each task", names(&row[..aggregate.keys.len()])));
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
