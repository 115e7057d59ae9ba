//! Starts the instances of a job's code.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_processor::interface::{Description, Event, Kind, PROCESS_EXPORT};
use logmill_types::{Error, Result};

use crate::scalar::ScalarCalls;
use crate::{Budget, Code, Instance};

/// Creates and opens instances of one processor.
pub(crate) struct Launcher {
    code: Arc<dyn Code>,
    config: Vec<u8>,
    budget: Budget,
}

impl Launcher {
    pub fn new(code: Arc<dyn Code>, config: &BTreeMap<String, String>, budget: Budget) -> Self {
        Self { code, config: serde_json::to_vec(config).expect("its keys are text"), budget }
    }

    pub fn launch(&self) -> Result<(Box<dyn Instance>, Description)> {
        let launching = || {
            let mut instance = self.code.instance(PROCESS_EXPORT, self.budget)?;
            let open = Event { kind: Kind::Open, value: Some(&self.config), ..Default::default() };
            let answer = ScalarCalls::run(&mut *instance, &mut [open].into_iter()).0.pop();
            let description = answer.ok_or("it took no event")??.ok_or("it did not describe itself")?;
            let description = serde_json::from_slice(&description);
            Ok((instance, description.map_err(|cause| format!("its description cannot be read: {cause}"))?))
        };
        launching().map_err(|reason: String| Error::invalid(format!("the processor cannot be opened: {reason}")))
    }
}
