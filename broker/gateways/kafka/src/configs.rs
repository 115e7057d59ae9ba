//! Kafka's config APIs. They cover topic settings, and the few read-only broker settings that Kafka's tools look for.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, RequestTimedOut};
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use logmill_catalog::{Catalog, Change};
use logmill_types::access::{Action, CLUSTER, Resource};
use logmill_types::limits::MAX_BATCH_BYTES;
use logmill_types::topic_config::{self, Config, SETTINGS, Setting, Values};
use logmill_types::transactions::MAX_TIMEOUT;

use crate::call::{Call, change};
use crate::codes::{self, Answer, Refusal, code, reason, text};
use crate::group_admin::passes;
use crate::handler::Handle;

/// Kafka's codes for config resource types.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Kafka's codes for config sources.
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

pub(crate) fn source(setting: &Setting, config: &Config) -> i8 {
    if config.contains_key(setting.name) { SET_ON_TOPIC } else { DEFAULT }
}

fn only_topics() -> Refusal {
    Refusal::new(InvalidRequest, "only topics have settings that can be read and changed here")
}

fn describe_setting(setting: &Setting, config: &Config) -> DescribeConfigsResourceResult {
    let [long, double, string, list] = [5, 6, 2, 7];
    let config_type = match setting.values {
        Values::Number(..) => long,
        Values::Ratio => double,
        Values::OneOf(_) | Values::Text => string,
        Values::AnyOf(_) => list,
    };
    let (name, value, config_source) = (setting.name.into(), Some(text(setting.of(config))), source(setting, config));
    message!(DescribeConfigsResourceResult { name, value, config_source, config_type, documentation: None })
}

fn describe_node(call: &Call, catalog: &Catalog) -> Vec<DescribeConfigsResourceResult> {
    let facts = [
        ("auto.create.topics.enable", call.session.defaults.creates_on_first_use.to_string()),
        ("default.replication.factor", catalog.replicas.first().map_or(1, Vec::len).to_string()),
        ("delete.topic.enable", "true".to_owned()),
        ("log.retention.ms", "-1".to_owned()),
        ("message.max.bytes", MAX_BATCH_BYTES.to_string()),
        ("num.partitions", call.session.defaults.partitions.to_string()),
        ("transaction.max.timeout.ms", MAX_TIMEOUT.to_string()),
    ];
    let describe = |(name, value): (&'static str, String)| {
        let (name, value) = (name.into(), Some(text(value)));
        message!(DescribeConfigsResourceResult { name, value, read_only: true, config_source: DEFAULT })
    };
    facts.map(describe).into()
}

fn describe(call: &Call, catalog: &Catalog, kind: i8, name: &str) -> Answer<Vec<DescribeConfigsResourceResult>> {
    let (resource, named) = if kind == TOPIC { (Resource::Topic, name) } else { (Resource::Cluster, CLUSTER) };
    call.require(Action::DescribeConfigs, resource, named)?;
    match kind {
        TOPIC => {
            let config = &catalog.topic(name).map_err(codes::of_admin)?.config;
            Ok(SETTINGS.iter().map(|setting| describe_setting(setting, config)).collect())
        }
        // An empty name asks for the cluster-wide broker defaults, and there are none.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if catalog.nodes.keys().any(|node| node.to_string() == name) => Ok(describe_node(call, catalog)),
        _ => Err(only_topics()),
    }
}

impl Handle for DescribeConfigsRequest {
    async fn handle(self, call: &mut Call) -> DescribeConfigsResponse {
        let (known, mut seen) = (call.newest_catalog().await, BTreeSet::new());
        let resources =
            self.resources.into_iter().filter(|it| seen.insert((it.resource_type, it.resource_name.clone())));
        let results = resources.map(|asked| {
            let answer = describe(call, &known.catalog, asked.resource_type, &asked.resource_name)
                .map_err(|refusal| known.unless_behind(refusal, RequestTimedOut));
            let (error_code, error_message, mut configs) = (code(&answer), reason(&answer), answer.unwrap_or_default());
            configs.retain(|config| passes(asked.configuration_keys.as_deref().unwrap_or_default(), &config.name));
            for config in configs.iter_mut().filter(|_| self.include_synonyms) {
                let (name, value, source) = (config.name.clone(), config.value.clone(), config.config_source);
                config.synonyms.push(message!(DescribeConfigsSynonym { name, value, source }));
            }
            let (resource_type, resource_name) = (asked.resource_type, asked.resource_name);
            message!(DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs })
        });
        message!(DescribeConfigsResponse { results: results.collect() })
    }
}

type Edits = BTreeMap<String, Option<String>>;

async fn alter(
    call: &Call,
    kind: i8,
    name: &str,
    only_checks: bool,
    edit: impl FnOnce(&Config) -> Answer<Edits>,
) -> Answer<()> {
    if kind != TOPIC {
        return Err(only_topics());
    }
    call.require(Action::AlterConfigs, Resource::Topic, name)?;
    let catalog = call.service().cluster.fresh_catalog().await.map_err(codes::of_admin)?;
    let mut config = edit(&catalog.topic(name).map_err(codes::of_admin)?.config)?;
    // Resetting a setting that Logmill does not support is a no-op.
    config.retain(|name, value| value.is_some() || topic_config::find(name).is_ok());
    change(call, Change::AlterTopic { name: name.to_owned(), partitions: None, config }, only_checks, InvalidConfig)
        .await
}

/// Handles both `AlterConfigs` and `IncrementalAlterConfigs`, which have the same fields in different types.
macro_rules! alter_each {
    ($call:expr, $request:expr, $edits:ident => $response:ident, $resource:ident) => {{
        let mut responses = Vec::new();
        for asked in $request.resources {
            let (resource_type, resource_name, configs) = (asked.resource_type, asked.resource_name, asked.configs);
            let edit = |current: &Config| $edits(current, &configs);
            let answer = alter($call, resource_type, &resource_name, $request.validate_only, edit).await;
            let (error_code, error_message) = (code(&answer), reason(&answer));
            responses.push(message!($resource { error_code, error_message, resource_type, resource_name }));
        }
        message!($response { responses })
    }};
}

/// `AlterConfigs` replaces all settings, so those that it omits are reset.
fn replace_all(current: &Config, given: &[alter_configs_request::AlterableConfig]) -> Answer<Edits> {
    let given = given.iter().map(|it| (it.name.to_string(), it.value.as_ref().map(StrBytes::to_string)));
    Ok(current.keys().map(|name| (name.clone(), None)).chain(given).collect())
}

impl Handle for AlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> AlterConfigsResponse {
        use alter_configs_response::AlterConfigsResourceResponse;
        alter_each!(call, self, replace_all => AlterConfigsResponse, AlterConfigsResourceResponse)
    }
}

fn edit_one(current: &Config, edit: &AlterableConfig) -> Answer<(String, Option<String>)> {
    let [set, delete, append, subtract] = [0, 1, 2, 3];
    if edit.config_operation == delete {
        return Ok((edit.name.to_string(), None));
    }
    let setting = topic_config::find(&edit.name).map_err(|error| Refusal::explained(InvalidConfig, &error))?;
    let (given, operation) = (edit.value.as_deref().unwrap_or_default(), edit.config_operation);
    let items = |list| str::split(list, ',').map(str::trim).collect::<BTreeSet<_>>();
    let list = match setting.values {
        _ if operation == set => return Ok((setting.name.to_owned(), Some(given.to_owned()))),
        Values::AnyOf(_) if operation == append => &items(setting.of(current)) | &items(given),
        Values::AnyOf(_) if operation == subtract => &items(setting.of(current)) - &items(given),
        _ => return Err(Refusal::new(InvalidConfig, format!("`{}` can only be set or deleted", setting.name))),
    };
    Ok((setting.name.to_owned(), Some(Vec::from_iter(list).join(","))))
}

impl Handle for IncrementalAlterConfigsRequest {
    async fn handle(self, call: &mut Call) -> IncrementalAlterConfigsResponse {
        use incremental_alter_configs_response::AlterConfigsResourceResponse;
        let edits = |current: &Config, all: &[AlterableConfig]| -> Answer<Edits> {
            all.iter().map(|edit| edit_one(current, edit)).collect()
        };
        alter_each!(call, self, edits => IncrementalAlterConfigsResponse, AlterConfigsResourceResponse)
    }
}
