//! The plan that the catalog stores for a processor's job. It is JSON, so later versions can add fields with defaults.

use std::collections::{BTreeMap, BTreeSet};

use logmill_catalog::{Program, Requirements, Start};
use logmill_processor::interface::{Description, Role};
use logmill_runtime::IdleRules;
use logmill_types::jobs::EngineKind;
use logmill_types::time::Millis;
use logmill_types::units::{excerpt, format_duration, format_size, parse_duration, parse_size};
use logmill_types::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::Budget;

/// The longest name of an input, a state, a side output or a metric.
const MAX_NAME_BYTES: usize = 64;
const MAX_DECLARATIONS: usize = 256;

const CPU_BUDGETS: std::ops::RangeInclusive<Millis> = 10..=10_000;
const MEMORY_BUDGETS: std::ops::RangeInclusive<u64> = 2 << 20..=1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Plan {
    pub origin: Origin,
    pub config: BTreeMap<String, String>,
    pub options: Options,
    pub description: Description,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Origin {
    /// A WebAssembly module, identified by its digest.
    Wasm(String),
    Native(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Options {
    pub start: Start,
    pub fail_on_error: bool,
    pub idle_timeout: Option<Millis>,
    pub idle_advance: bool,
    pub max_future: Millis,
    pub budget: Budget,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start: Start::Earliest,
            fail_on_error: false,
            idle_timeout: None,
            idle_advance: false,
            max_future: 15 * 60_000,
            budget: Budget::default(),
        }
    }
}

fn either(text: &str, [no, yes]: [&str; 2]) -> Result<bool> {
    let refusal =
        || Error::invalid(format!("it cannot be '{}'", excerpt(text))).with_help(format!("use {no} or {yes}"));
    [no, yes].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|at| at == 1).ok_or_else(refusal)
}

fn within<T: PartialOrd + Copy>(value: T, range: std::ops::RangeInclusive<T>, show: fn(T) -> String) -> Result<T> {
    let refusal = || Error::invalid(format!("it must be from {} to {}", show(*range.start()), show(*range.end())));
    range.contains(&value).then_some(value).ok_or_else(refusal)
}

impl Options {
    pub fn set(&mut self, name: &str, text: &str, now: Millis) -> Result<()> {
        match name {
            "start" => self.start = Start::parse(text, now)?,
            "on_error" => self.fail_on_error = either(text, ["reject", "fail"])?,
            "idle_timeout" if text.eq_ignore_ascii_case("never") => self.idle_timeout = None,
            "idle_timeout" => self.idle_timeout = Some(parse_duration(text)?),
            "idle_advance" => {
                self.idle_advance = either(text, ["false", "true"])?;
                self.idle_timeout = self.idle_timeout.or(self.idle_advance.then_some(IdleRules::USUAL_TIMEOUT));
            }
            "max_future" => self.max_future = parse_duration(text)?,
            "cpu_budget" => self.budget.cpu = within(parse_duration(text)?, CPU_BUDGETS, format_duration)?,
            "memory_budget" => self.budget.memory_bytes = within(parse_size(text)?, MEMORY_BUDGETS, format_size)?,
            _ => {
                let known: Vec<_> = self.settings().into_iter().map(|(name, _)| name).collect();
                return Err(Error::invalid("there is no such option")
                    .with_help(format!("the options are: {}. A processor's own are --config", known.join(", "))));
            }
        }
        Ok(())
    }

    fn settings(&self) -> [(&'static str, String); 7] {
        [
            ("start", self.start.to_string()),
            ("on_error", if self.fail_on_error { "fail" } else { "reject" }.to_owned()),
            ("idle_timeout", self.idle_timeout.map_or("never".to_owned(), format_duration)),
            ("idle_advance", self.idle_advance.to_string()),
            ("max_future", format_duration(self.max_future)),
            ("cpu_budget", format_duration(self.budget.cpu)),
            ("memory_budget", format_size(self.budget.memory_bytes)),
        ]
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    (is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())).then_some(()).ok_or_else(|| {
        format!("`{}` is not up to {MAX_NAME_BYTES} letters, digits, `_`, `-` and `.`", excerpt(name).escape_debug())
    })
}

fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        check_name(name).map_err(|problem| format!("the name of a {what}, {problem}"))?;
        if !seen.insert(name) || seen.len() > MAX_DECLARATIONS {
            return Err(format!("{what} `{name}` is declared twice, or is one more than {MAX_DECLARATIONS}"));
        }
    }
    Ok(())
}

pub(crate) fn check_description(Description { inputs, state, side_outputs, .. }: &Description) -> Result<(), String> {
    check_names("input", inputs.iter().map(|input| &input.name))?;
    check_names("state", state.iter().map(|state| &state.name))?;
    check_names("side output", side_outputs.iter())?;
    if let Some(input) = inputs.iter().find(|input| input.role != Role::Stream && input.watermark_delay_ms.is_some()) {
        return Err(format!("input `{}` is a table or a broadcast, which can have no event time", input.name));
    }
    let mut delays = inputs.iter().filter_map(|input| input.watermark_delay_ms);
    if delays.any(i64::is_negative) || state.iter().filter_map(|state| state.ttl_ms).any(|ttl| ttl < 1) {
        return Err("a watermark's delay is negative, or a TTL is under a millisecond".to_owned());
    }
    if inputs.is_empty() { Err("it declares no input".to_owned()) } else { Ok(()) }
}

impl Plan {
    pub fn decode(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|cause| {
            Error::new(ErrorKind::Storage, format!("the job's plan cannot be read: {cause}"))
                .with_help("run the Logmill that created it, or a later one")
        })
    }

    pub fn is_timed(&self) -> bool {
        self.description.inputs.iter().any(|input| input.watermark_delay_ms.is_some())
    }

    pub fn preloads(&self) -> bool {
        self.description.inputs.iter().any(|input| input.role != Role::Stream)
    }

    pub fn program(&self, source: String, side_topics: &[String]) -> Program {
        let mut settings = self.options.settings().map(|(name, value)| (name.to_owned(), value)).to_vec();
        settings.push(match &self.origin {
            Origin::Wasm(digest) => ("module".to_owned(), digest.clone()),
            Origin::Native(name) => ("native".to_owned(), name.clone()),
        });
        settings.extend(side_topics.iter().map(|topic| ("side_output".to_owned(), topic.clone())));
        settings.extend(self.config.iter().map(|(name, value)| (format!("config.{name}"), value.clone())));
        for input in &self.description.inputs {
            let delay = input.watermark_delay_ms.map(format_duration);
            settings.extend(delay.map(|delay| (format!("{}.watermark_delay", input.name), delay)));
        }
        let plan = serde_json::to_string(self).expect("its keys are text");
        let modules = if let Origin::Wasm(digest) = &self.origin { vec![digest.clone()] } else { Vec::new() };
        let requirements = Requirements { modules, side_outputs: side_topics.to_vec(), ..Requirements::default() };
        let follows_watermark = self.is_timed();
        Program { engine: EngineKind::Function, plan, source, settings, requirements, follows_watermark }
    }
}
