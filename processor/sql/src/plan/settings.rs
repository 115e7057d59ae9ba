//! Lists a job's settings, and what it requires of the catalog.

use logmill_catalog::Requirements;
use logmill_formats::Format;
use logmill_types::units::format_duration;

use super::{Emit, Op, Plan, Source};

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

impl Plan {
    /// Lists the options of the job and its tables. If it reads several tables, each one's are prefixed with its name.
    fn given_settings(&self) -> Vec<(String, String)> {
        let (mut sources, options) = (self.sources(), &self.options);
        sources.sort_by_key(|source| &source.table);
        sources.dedup_by_key(|source| &source.table);
        let has_windows = self.nodes.iter().any(|node| matches!(node.op, Op::Aggregate { closing: Some(_), .. }));
        let start = options.start.to_string();
        let emit = if has_windows { options.emit } else { Emit::Update };
        let has_event_time = sources.iter().any(|source| source.event_time.is_some());
        let own = [
            ("start", Some(start)),
            ("emit", Some(format!("{emit:?}").to_lowercase())),
            ("grace", Some(format_duration(options.grace))),
            ("on_error", Some(if options.fail_on_error { "fail" } else { "reject" }.to_owned())),
            ("idle_advance", has_event_time.then(|| options.idle_advance.to_string())),
            ("state_ttl", Some(self.state_ttl.map_or("none".to_owned(), format_duration))),
        ];
        let of_tables = sources.iter().flat_map(|source| {
            let prefix = if sources.len() > 1 { format!("{}.", source.table) } else { String::new() };
            table_settings(source).map(|(name, value)| (format!("{prefix}{name}"), value))
        });
        let all = own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(of_tables);
        all.filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Every setting that decides what the job writes and when, defaults included.
    pub fn settings(&self) -> Vec<(String, String)> {
        let mut settings = self.given_settings();
        settings.push(("shuffles".to_owned(), self.shuffles().to_string()));
        let zone = self.windows().first().map(|window| window.calendar.zone.map_or("UTC".to_owned(), String::from));
        settings.extend(zone.map(|zone| ("window_timezone".to_owned(), zone)));
        let Requirements { followed_views, functions, modules, .. } = self.requirements();
        let named = |name: &'static str, values: Vec<String>| values.into_iter().map(move |it| (name.to_owned(), it));
        settings.extend(named("watermark_from", followed_views));
        settings.extend(self.encoding.iter().flat_map(|encoding| encoding.settings()));
        settings.extend(named("function", functions).chain(named("module", modules)));
        settings
    }

    pub fn requirements(&self) -> Requirements {
        let (functions, modules) = crate::user_functions::called_by(&self.encode());
        let (modules, functions) = (Vec::from_iter(modules), Vec::from_iter(functions));
        let followed_views = self.followed_views().into_iter().map(str::to_owned).collect();
        let shuffles = Some(self.shuffles());
        let subjects = self.encoding.as_ref().map(|encoding| encoding.subjects()).unwrap_or_default();
        let views = self.views.iter().map(|(name, _)| name.clone()).collect();
        Requirements { modules, functions, followed_views, shuffles, subjects, views, ..Requirements::default() }
    }
}
