//! Implements `job create` and `job replace`. Everything is validated first, and the catalog then changes once.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use logmill_catalog::history::Signature;
use logmill_catalog::operation::{Goal, Replacement};
use logmill_catalog::{Catalog, Change, Job, JobOutput, NewJob, Program, Start, digest};
use logmill_engine::{Broker, Caller, Deployed, Deployer};
use logmill_processor::interface::{Description, InputDescription, PROCESS_EXPORT, Role};
use logmill_types::admin::DeployJobRequest;
use logmill_types::jobs::EngineKind;
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::units::{excerpt, format_size};
use logmill_types::{Error, ErrorKind, Result};

use crate::plan::{Options, Origin, Plan, check_description};
use crate::{FunctionEngine, load};

#[async_trait]
impl Deployer for FunctionEngine {
    async fn deploy(&self, broker: Arc<dyn Broker>, request: DeployJobRequest, caller: Caller) -> Result<Deployed> {
        if broker.catalog().operations.contains_key(&caller.request) {
            return Ok(Deployed::Begun(caller.request));
        }
        let (name, verb) = (excerpt(&request.name), if request.replace { "replaced" } else { "created" });
        if broker.was_done(caller.request) {
            return Ok(Deployed::Done(format!("created job `{name}`")));
        }
        let deployment = Deployment { engine: self, catalog: broker.catalog(), broker: &*broker, request, caller };
        let deployed = if deployment.request.replace { deployment.replace().await } else { deployment.create().await };
        deployed.map_err(|error| error.context(format!("job `{name}` cannot be {verb}")))
    }
}

struct Deployment<'a> {
    engine: &'a FunctionEngine,
    broker: &'a dyn Broker,
    catalog: Arc<Catalog>,
    request: DeployJobRequest,
    caller: Caller,
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let all = names.map(String::as_str).collect::<Vec<_>>().join(", ");
    if all.is_empty() { "none".into() } else { all }
}

fn misfit(problem: String) -> Error {
    Error::new(ErrorKind::Conflict, problem).with_help("create it as another job")
}

impl Deployment<'_> {
    /// Opens the processor to build a plan from what it declares. Also returns the change that stores its module.
    async fn plan(&self, mut config: BTreeMap<String, String>, mut options: Options) -> Result<(Plan, Vec<Change>)> {
        let DeployJobRequest { module, module_name, native, .. } = &self.request;
        for (name, text) in &self.request.options {
            options
                .set(name, text, self.broker.now())
                .map_err(|it| it.context(format!("option `{}`", excerpt(name))))?;
        }
        config.extend(self.request.config.clone());
        if config.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_STATEMENT_BYTES / 16 {
            let problem = format!("its configuration is over {}", format_size(MAX_STATEMENT_BYTES as u64 / 16));
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("send it on a broadcast topic"));
        }
        let (label, module) =
            (excerpt(if native.is_empty() { module_name } else { native }), Bytes::from(module.clone()));
        let origin = if native.is_empty() { Origin::Wasm(digest(&module)) } else { Origin::Native(native.clone()) };
        let changes = Vec::from_iter(native.is_empty().then(|| Change::AddModule(module.clone())));
        let (engine, mut plan) =
            (self.engine.clone(), Plan { origin, config, options, description: Default::default() });
        let opening = tokio::task::spawn_blocking(move || {
            let _held =
                if let Origin::Wasm(digest) = &plan.origin { Some(engine.compile(digest, &module)?) } else { None };
            plan.description = engine.launcher(&plan)?.launch()?.1;
            check_description(&plan.description).map(|()| plan).map_err(Error::invalid)
        });
        let opened = opening.await.unwrap_or_else(|_| Err(Error::internal("compiling it panicked")));
        let mut plan = opened.map_err(|error| error.context(label))?;
        let asked = &plan.description.config;
        if let Some(unknown) = self.request.config.keys().find(|name| !asked.contains(name)) {
            return Err(Error::invalid(format!("the processor has no setting `{}`", excerpt(unknown)))
                .with_help(format!("its settings are: {}", listed(asked.iter()))));
        }
        plan.config.retain(|name, _| asked.contains(name));
        Ok((plan, changes))
    }

    /// Assigns each topic to the input it is given for, else to the input of the same name, else to the next free one.
    fn input_topics(&self, inputs: &[InputDescription]) -> Result<Vec<String>> {
        let help = || format!("give one --from-topic for each of: {}", listed(inputs.iter().map(|input| &input.name)));
        if self.request.from_topics.len() != inputs.len() {
            let problem = format!("the processor has {} inputs", inputs.len());
            return Err(Error::invalid(problem.replace("1 inputs", "one input")).with_help(help()));
        }
        let (mut topics, mut unnamed) = (vec![None; inputs.len()], Vec::new());
        for given in &self.request.from_topics {
            let (name, topic) = given.split_once('=').unwrap_or((given, given));
            match inputs.iter().position(|input| input.name == name).filter(|at| topics[*at].is_none()) {
                Some(at) => topics[at] = Some(topic.to_owned()),
                None if !given.contains('=') => unnamed.push(given.clone()),
                None => return Err(Error::invalid(format!("`{}` is no input", excerpt(name))).with_help(help())),
            }
        }
        let mut unnamed = unnamed.into_iter();
        let topics: Vec<_> = topics.into_iter().filter_map(|topic| topic.or_else(|| unnamed.next())).collect();
        match topics.iter().enumerate().find(|(at, topic)| topics[..*at].contains(topic)) {
            Some((_, topic)) => Err(Error::invalid(format!("topic `{}` is given for two inputs", excerpt(topic)))),
            None => Ok(topics),
        }
    }

    /// Chooses a topic for each side output. `known` has the topics of the job's previous version.
    fn side_topics(&self, job: &str, description: &Description, known: BTreeMap<&String, &str>) -> Result<Vec<String>> {
        let (given, declared) = (&self.request.side_outputs, &description.side_outputs);
        if let Some(unknown) = given.keys().find(|name| !declared.contains(name)) {
            return Err(Error::invalid(format!("the processor has no side output `{}`", excerpt(unknown)))
                .with_help(format!("its side outputs are: {}", listed(declared.iter()))));
        }
        let topic = |name| given.get(name).map(String::as_str).or(known.get(name).copied());
        Ok(declared.iter().map(|name| topic(name).map_or_else(|| format!("{job}.{name}"), str::to_owned)).collect())
    }

    /// Builds the job's `Program`, and adds the changes that create missing output topics.
    fn program(
        &self,
        plan: &Plan,
        (inputs, output): (&[String], &str),
        side: &[String],
        changes: &mut Vec<Change>,
    ) -> Program {
        let widest = inputs.iter().filter_map(|topic| Some(self.catalog.topics.get(topic)?.partition_count())).max();
        let written = side.iter().map(String::as_str).chain([output]);
        changes.extend(written.map(|name| Change::EnsureTopic { name: name.into(), partitions: widest.unwrap_or(1) }));
        let code = match &plan.origin {
            Origin::Wasm(_) => format!("--wasm {}", excerpt(&self.request.module_name)),
            Origin::Native(name) => format!("--native {name}"),
        };
        let inputs = plan.description.inputs.iter().zip(inputs);
        let inputs: String = inputs.map(|(input, topic)| format!(" --from-topic {}={topic}", input.name)).collect();
        plan.program(format!("{code}{inputs} --to-topic {output}"), side)
    }

    async fn create(&self) -> Result<Deployed> {
        let DeployJobRequest { name, to_topic, .. } = &self.request;
        if self.catalog.job(name).is_ok() {
            return Err(Error::new(ErrorKind::AlreadyExists, "a job or a view has that name")
                .with_help("choose another, or run `logmill job replace`"));
        }
        let (plan, mut changes) = self.plan(BTreeMap::new(), Options::default()).await?;
        let (topics, mut inputs) = (self.input_topics(&plan.description.inputs)?, Vec::new());
        for (topic, input) in topics.iter().zip(&plan.description.inputs) {
            let start = if input.role == Role::Stream { plan.options.start } else { Start::Earliest };
            let missing = |error: Error| error.with_help(format!("create it with `logmill topic create {topic}`"));
            inputs.push(self.broker.input(self.catalog.topic(topic).map_err(missing)?, start).await?);
        }
        let own = [format!("{name}.late"), format!("{name}.rejected")];
        for topic in &own {
            self.broker.require_empty(topic).await?;
        }
        let side = self.side_topics(name, &plan.description, BTreeMap::new())?;
        let as_seen = |name: &String| (name.clone(), self.catalog.topics.get(name).map(|topic| topic.id));
        let program = self.program(&plan, (&topics, to_topic), &side, &mut changes);
        let seen = own.iter().chain(&topics).map(as_seen).collect();
        let output = JobOutput::Topic(to_topic.clone());
        let job = NewJob { name: name.clone(), program, inputs, tables: Vec::new(), topics: seen, output };
        let signature = Signature::new(&self.caller.author, self.broker.now());
        changes.push(Change::CreateJob(Box::new(job), signature));
        self.broker.change(self.caller.request, Change::All(changes)).await?;
        let written = listed([to_topic].into_iter().chain(&side));
        Ok(Deployed::Done(format!("created job `{name}`, which reads {} and writes {written}", listed(topics.iter()))))
    }

    async fn replace(&self) -> Result<Deployed> {
        let job = self.catalog.job(&self.request.name)?;
        if job.program.engine != EngineKind::Function {
            return Err(misfit("it runs no processor".to_owned()));
        }
        let old = Plan::decode(&job.program.plan)?;
        let (plan, mut changes) = self.plan(old.config.clone(), old.options).await?;
        let notes = self.compare(job, &old, &plan)?;
        let inputs: Vec<_> = job.inputs.iter().map(|input| input.topic.clone()).collect();
        let topics = job.program.requirements.side_outputs.iter().map(String::as_str);
        let known = old.description.side_outputs.iter().zip(topics).collect();
        let side = self.side_topics(&job.name, &plan.description, known)?;
        let program = self.program(&plan, (&inputs, &job.output_topic), &side, &mut changes);
        let replacement = Replacement { program, inputs, tables: Vec::new(), view: None, changes_results: true, notes };
        let goal = Goal::Replace(Box::new(replacement));
        self.broker.begin(&self.caller, &job.name, goal, Some(job.revision), changes).await.map(Deployed::Begun)
    }

    /// Fails unless the new version can resume from the old one's positions and state. Returns notes for the user.
    fn compare(&self, job: &Job, old: &Plan, new: &Plan) -> Result<Vec<String>> {
        let DeployJobRequest { from_topics, to_topic, .. } = &self.request;
        let shape = |plan: &Plan| {
            let inputs = plan.description.inputs.iter();
            inputs.map(|input| (input.name.clone(), input.role, input.watermark_delay_ms.is_some())).collect::<Vec<_>>()
        };
        if shape(old) != shape(new) {
            let names = listed(old.description.inputs.iter().map(|input| &input.name));
            return Err(misfit(format!("its inputs must keep their names, order, roles and event times: {names}")));
        }
        let topics = job.inputs.iter().map(|input| &input.topic);
        let keeps_inputs = from_topics.is_empty() || self.input_topics(&new.description.inputs)?.iter().eq(topics);
        let keeps_output = ["", &job.output_topic].contains(&to_topic.as_str());
        if !keeps_inputs || !keeps_output || old.options.start != new.options.start {
            return Err(misfit("a replacement keeps the job's topics and its `start`".to_owned()));
        }
        let mut notes = Vec::new();
        for was in &old.description.state {
            match new.description.state.iter().find(|is| is.name == was.name) {
                Some(is) if is.kind == was.kind => {}
                Some(_) => {
                    return Err(misfit(format!("state `{}` is of another kind, so needs another name", was.name)));
                }
                None => notes.push(format!("State `{}` is no longer declared, and stays as it is", was.name)),
            }
        }
        Ok(notes)
    }
}

impl FunctionEngine {
    fn compile(&self, digest: &str, module: &[u8]) -> Result<Arc<dyn crate::Code>> {
        let code = load(&*self.sandbox, digest, module)?;
        if !code.exports().iter().any(|export| export == PROCESS_EXPORT) {
            return Err(Error::invalid(format!("the module does not export `{PROCESS_EXPORT}`"))
                .with_help("add `logmill_processor::export!(YourProcessor);`"));
        }
        Ok(code)
    }
}
