//! Stateless calls with one answer each: opening a processor, and evaluating a scalar function on rows.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use logmill_processor::interface::{Event, Host, Kind, SCALAR_EXPORT_PREFIX, scramble};
use logmill_types::limits::MAX_PART_BYTES;
use logmill_types::units::shorten_reason;
use logmill_types::{Error, Result};

use crate::{Budget, Code, Instance};

type Answer = Result<Option<Vec<u8>>, String>;

/// A run of the instance ends once its answers total this many bytes.
const MAX_ANSWERED_BYTES: usize = 4 << 20;

pub(crate) struct ScalarCalls<'a, 'e> {
    events: &'a mut dyn Iterator<Item = Event<'e>>,
    answers: Vec<Answer>,
    bytes: usize,
}

impl<'a, 'e> ScalarCalls<'a, 'e> {
    /// Returns the answers up to the first failure, and whether the instance can be reused.
    pub fn run(instance: &mut dyn Instance, events: &'a mut dyn Iterator<Item = Event<'e>>) -> (Vec<Answer>, bool) {
        let mut calls = Self { events, answers: Vec::new(), bytes: 0 };
        let outcome = instance.run(&mut calls);
        if let Err(reason) = &outcome {
            if calls.answers.is_empty() {
                calls.answers.push(Ok(None));
            }
            calls.fail(reason);
        }
        (calls.answers, outcome.is_ok())
    }

    fn answer(&mut self, answer: Option<&[u8]>) {
        if answer.is_some_and(|answer| answer.len() > MAX_PART_BYTES) {
            self.fail("its answer is too large");
        } else if let Some(Ok(place)) = self.answers.last_mut() {
            *place = answer.map(<[u8]>::to_vec);
        }
    }

    fn refuse(&mut self) -> bool {
        self.fail("it has no state, timers or keys here");
        false
    }
}

impl Host for ScalarCalls<'_, '_> {
    fn next(&mut self, bytes: &mut Vec<u8>) -> bool {
        match self.answers.last() {
            Some(Err(_)) => return false,
            Some(Ok(answer)) => self.bytes += answer.as_ref().map_or(0, Vec::len),
            None => {}
        }
        let Some(event) = (self.bytes < MAX_ANSWERED_BYTES).then(|| self.events.next()).flatten() else { return false };
        bytes.clear();
        event.encode(bytes);
        self.answers.push(Ok(None));
        true
    }

    fn describe(&mut self, description: &[u8]) {
        self.answer(Some(description));
    }

    fn emit(&mut self, _: u32, _: Option<&[u8]>, value: Option<&[u8]>) {
        self.answer(value);
    }

    fn fail(&mut self, reason: &str) {
        if let Some(answer @ Ok(_)) = self.answers.last_mut() {
            *answer = Err(shorten_reason(reason));
        }
    }

    fn admit(&mut self, _: Option<&[u8]>, _: i64, _: i64) -> bool {
        self.refuse()
    }

    fn get(&mut self, _: u32, _: &[u8], _: &mut Vec<u8>) -> bool {
        self.refuse()
    }

    fn scan(&mut self, _: u32, _: Option<&[u8]>, page: &mut Vec<u8>) {
        page.clear();
        self.refuse();
    }

    fn put(&mut self, _: u32, _: &[u8], _: Option<&[u8]>) {
        self.refuse();
    }

    fn clear(&mut self, _: u32) {
        self.refuse();
    }

    fn timer(&mut self, _: bool, _: i64, _: bool) {
        self.refuse();
    }

    fn forward(&mut self, _: &[u8], _: &[u8]) {
        self.refuse();
    }

    fn log(&mut self, _: u32, text: &str) {
        tracing::debug!("a function says: {}", shorten_reason(text).escape_debug());
    }

    fn count(&mut self, _: &str, _: i64) {
        self.refuse();
    }

    fn random(&mut self) -> u64 {
        scramble(RandomState::new().hash_one(0))
    }
}

/// A user-defined scalar function that SQL calls.
pub struct Scalar {
    code: Arc<dyn Code>,
    export: String,
    instance: Option<Box<dyn Instance>>,
}

impl Scalar {
    pub fn new(code: Arc<dyn Code>, name: &str) -> Result<Self> {
        let (export, exports) = (format!("{SCALAR_EXPORT_PREFIX}{name}"), code.exports());
        if exports.contains(&export) {
            return Ok(Self { code, export, instance: None });
        }
        let known: Vec<_> = exports.iter().filter_map(|export| export.strip_prefix(SCALAR_EXPORT_PREFIX)).collect();
        let help = match known.is_empty() {
            true => format!("add `logmill_processor::export_scalar!({name});`"),
            false => format!("it has: {}", known.join(", ")),
        };
        Err(Error::invalid(format!("the module has no scalar function `{name}`")).with_help(help))
    }

    /// Evaluates rows, each a JSON array of arguments, to JSON. It answers at least one and stops at the first failure.
    pub fn call<'a>(&mut self, rows: impl Iterator<Item = &'a [u8]>) -> Vec<Answer> {
        let instance = self.instance.take().map_or_else(|| self.code.instance(&self.export, Budget::default()), Ok);
        let mut instance = match instance {
            Ok(instance) => instance,
            Err(reason) => return vec![Err(reason)],
        };
        let mut events = rows.map(|row| Event { kind: Kind::Call, value: Some(row), ..Default::default() });
        let (answers, is_sound) = ScalarCalls::run(&mut *instance, &mut events);
        self.instance = Some(instance).filter(|instance| is_sound && !instance.is_bloated());
        if answers.is_empty() { vec![Err("it returned without taking its arguments".to_owned())] } else { answers }
    }
}
