//! Runs user processors as jobs, natively or in a `Sandbox`. Both use `logmill_processor::interface`.

mod call;
mod code;
mod deploy;
mod launcher;
mod migrator;
mod pipeline;
mod plan;
mod scalar;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use logmill_catalog::{Catalog, Program};
use logmill_engine::host::TaskHost;
use logmill_engine::{JobEngine, Stop, TaskSpec};
use logmill_processor::Processor;
use logmill_runtime::Pipeline;
use logmill_types::{Error, Result};

use self::code::Native;
pub use self::code::{Budget, Code, Instance, Sandbox, load, loaded};
use self::launcher::Launcher;
use self::pipeline::FunctionPipeline;
use self::plan::{Origin, Plan};
pub use self::scalar::Scalar;

/// The processors that a program has built in, by name.
#[derive(Clone, Default)]
pub struct Natives(BTreeMap<String, Arc<dyn Code>>);

impl Natives {
    pub fn add<P: Processor>(&mut self, name: &str) {
        self.0.insert(name.to_owned(), Arc::new(Native::of::<P>()));
    }
}

#[derive(Clone)]
pub struct FunctionEngine {
    sandbox: Arc<dyn Sandbox>,
    natives: Natives,
}

impl FunctionEngine {
    pub fn new(sandbox: Arc<dyn Sandbox>, natives: Natives) -> Self {
        Self { sandbox, natives }
    }

    fn launcher(&self, plan: &Plan) -> Result<Launcher> {
        let code = match &plan.origin {
            Origin::Wasm(digest) => loaded(digest)?,
            Origin::Native(name) => self.natives.0.get(name).cloned().ok_or_else(|| {
                Error::invalid(format!("this node has no processor `{name}` built in"))
                    .with_help("run the program that embeds it on every node, or use --wasm")
            })?,
        };
        Ok(Launcher::new(code, &plan.config, plan.options.budget))
    }

    fn pipeline(&self, program: &Program) -> Result<Box<dyn Pipeline>> {
        let plan = Plan::decode(&program.plan)?;
        Ok(Box::new(FunctionPipeline::new(self.launcher(&plan)?, plan)?))
    }
}

impl JobEngine for FunctionEngine {
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, _: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        let pipeline = self.pipeline(&spec.job.program);
        Box::pin(logmill_runtime::run(host, spec, pipeline))
    }

    fn load(&self, digest: &str, module: &[u8]) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(load(&*self.sandbox, digest, module)?))
    }
}
