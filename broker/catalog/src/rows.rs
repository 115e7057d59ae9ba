//! The catalog as rows of JSON: `node/ID`, `abilities/ID`, `topic/NAME`, `table/NAME`, `view/NAME`,
//! `annotations/NAME`, `job/NAME`, `operation/ID`, `schema/ID`, `subject/NAME`, `function/NAME`, `secret/NAME`,
//! `user/NAME` and `counters`. `module/DIGEST` is the module itself.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::registry::{Registry, Settings};
use logmill_types::time::Millis;
use logmill_types::{CatalogVersion, Error, ErrorKind, JobId, NodeId, RequestId, Result, TopicId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::nodes::{Node, NodeEndpoints};
use crate::operation::Operation;
use crate::transfer::Transfer;
use crate::{Catalog, Topic};

const COUNTERS: &str = "counters";
const MODULES: &str = "module/";

/// How many request ids are kept to detect retries. Few are needed: clients retry within seconds, and changes are rare.
const REMEMBERED_REQUESTS: usize = 256;

/// A version of the catalog, with indexes into it.
#[derive(Default)]
pub struct CatalogState {
    pub catalog: Arc<Catalog>,
    pub topics_by_id: HashMap<TopicId, Arc<Topic>>,
    /// For each source topic (one that no job writes), the jobs that read it.
    pub readers_of_sources: HashMap<TopicId, Vec<JobId>>,
    /// The ids of the latest applied requests, oldest first.
    recent_requests: VecDeque<RequestId>,
}

impl CatalogState {
    pub fn was_done(&self, request: RequestId) -> bool {
        self.recent_requests.contains(&request)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Counters {
    last_id: u64,
    recent_requests: VecDeque<RequestId>,
    replicas: Vec<Vec<NodeId>>,
    registry: (u64, Settings),
    transfer: Option<Transfer>,
    #[serde(default)]
    dropped_sinks: Vec<String>,
    #[serde(default)]
    deleted_topics: Vec<u32>,
    #[serde(default)]
    clock_corrections: Vec<Millis>,
}

fn encode<T: Serialize>(row: &T) -> Bytes {
    serde_json::to_vec(row).expect("catalog entries have only text for keys").into()
}

fn parse<T: DeserializeOwned>(name: &str, row: &[u8]) -> Result<T> {
    serde_json::from_slice(row).map_err(|cause| {
        Error::new(ErrorKind::Storage, format!("the catalog's entry `{name}` cannot be read: {cause}"))
            .with_help("run the Logmill that wrote it, or a later one")
    })
}

fn entries<T: DeserializeOwned>(rows: &BTreeMap<String, Bytes>, prefix: &str) -> Result<BTreeMap<String, Arc<T>>> {
    let matching = rows.iter().filter_map(|(name, row)| Some((name.strip_prefix(prefix)?, row)));
    matching.map(|(name, row)| Ok((name.to_owned(), parse(name, row)?))).collect()
}

pub fn decode(version: CatalogVersion, rows: BTreeMap<String, Bytes>) -> Result<CatalogState> {
    let counters: Counters = rows.get(COUNTERS).map(|row| parse(COUNTERS, row)).transpose()?.unwrap_or_default();
    let by_id = |(id, schema): (String, _)| Ok((parse(&id, id.as_bytes())?, schema));
    let (revision, settings) = counters.registry;
    let schemas = entries(&rows, "schema/")?.into_iter().map(by_id).collect::<Result<_>>()?;
    let modules = rows.iter().filter_map(|(name, row)| Some((name.strip_prefix(MODULES)?.into(), row.clone())));
    let catalog = Catalog {
        version,
        last_id: counters.last_id,
        topics: entries(&rows, "topic/")?,
        tables: entries(&rows, "table/")?,
        views: entries(&rows, "view/")?,
        annotations: entries(&rows, "annotations/")?,
        jobs: entries(&rows, "job/")?,
        operations: entries::<Operation>(&rows, "operation/")?.into_values().map(|row| (row.id, row)).collect(),
        nodes: entries::<Node>(&rows, "node/")?.into_values().map(|node| (node.id, node)).collect(),
        replicas: counters.replicas,
        abilities: entries::<NodeEndpoints>(&rows, "abilities/")?.into_values().map(|row| (row.node, row)).collect(),
        registry: Arc::new(Registry { revision, schemas, subjects: entries(&rows, "subject/")?, settings }),
        modules: modules.collect(),
        functions: entries(&rows, "function/")?,
        secrets: entries(&rows, "secret/")?,
        transfer: counters.transfer,
        dropped_sinks: counters.dropped_sinks,
        deleted_topics: counters.deleted_topics,
        clock_corrections: counters.clock_corrections,
        users: entries(&rows, "user/")?,
    };
    let written: BTreeSet<_> = catalog.jobs.values().flat_map(|job| job.topics_written()).collect();
    let mut readers_of_sources = HashMap::<_, Vec<_>>::new();
    for job in catalog.jobs.values() {
        let sources = job.inputs.iter().filter(|input| !written.contains(&input.topic));
        for topic in sources.filter_map(|input| catalog.topics.get(&input.topic)) {
            readers_of_sources.entry(topic.id).or_default().push(job.id);
        }
    }
    let topics_by_id = catalog.topics.values().map(|topic| (topic.id, topic.clone())).collect();
    let catalog = Arc::new(catalog);
    Ok(CatalogState { readers_of_sources, topics_by_id, catalog, recent_requests: counters.recent_requests })
}

fn changed<K: Ord + Display, T: Serialize + PartialEq>(
    prefix: &str,
    before: &BTreeMap<K, Arc<T>>,
    after: &BTreeMap<K, Arc<T>>,
) -> Vec<(String, Option<Bytes>)> {
    let deleted = before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name, None));
    let written = after.iter().filter(|(name, entry)| before.get(*name) != Some(entry));
    let rows = deleted.chain(written.map(|(name, entry)| (name, Some(encode(entry)))));
    rows.map(|(name, row)| (format!("{prefix}{name}"), row)).collect()
}

/// Returns the rows that `request` changes. A deleted row has the value `None`.
pub fn difference(before: &CatalogState, after: &Catalog, request: RequestId) -> Vec<(String, Option<Bytes>)> {
    let (mut recent_requests, before) = (before.recent_requests.clone(), &before.catalog);
    recent_requests.push_back(request);
    recent_requests.drain(..recent_requests.len().saturating_sub(REMEMBERED_REQUESTS));
    let counters = Counters {
        last_id: after.last_id,
        recent_requests,
        replicas: after.replicas.clone(),
        registry: (after.registry.revision, after.registry.settings),
        transfer: after.transfer.clone(),
        dropped_sinks: after.dropped_sinks.clone(),
        deleted_topics: after.deleted_topics.clone(),
        clock_corrections: after.clock_corrections.clone(),
    };
    let mut rows = vec![(COUNTERS.to_owned(), Some(encode(&counters)))];
    rows.extend(changed("node/", &before.nodes, &after.nodes));
    rows.extend(changed("abilities/", &before.abilities, &after.abilities));
    rows.extend(changed("topic/", &before.topics, &after.topics));
    rows.extend(changed("table/", &before.tables, &after.tables));
    rows.extend(changed("view/", &before.views, &after.views));
    rows.extend(changed("annotations/", &before.annotations, &after.annotations));
    rows.extend(changed("job/", &before.jobs, &after.jobs));
    rows.extend(changed("operation/", &before.operations, &after.operations));
    rows.extend(changed("function/", &before.functions, &after.functions));
    rows.extend(changed("secret/", &before.secrets, &after.secrets));
    rows.extend(changed("user/", &before.users, &after.users));
    let digests = before.modules.keys().chain(after.modules.keys());
    let digests = digests.filter(|digest| before.modules.contains_key(*digest) != after.modules.contains_key(*digest));
    rows.extend(digests.map(|digest| (format!("{MODULES}{digest}"), after.modules.get(digest).cloned())));
    if before.registry.revision != after.registry.revision {
        rows.extend(changed("schema/", &before.registry.schemas, &after.registry.schemas));
        rows.extend(changed("subject/", &before.registry.subjects, &after.registry.subjects));
    }
    rows
}
