//! What the catalog knows of an export or an import of the whole cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::RequestId;
use logmill_types::access::User;
use logmill_types::registry::{SchemaId, Settings, StoredSchema, Subject};
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use crate::{Function, Job, Table, Topic};

/// While one is under way, retention and compaction delete nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transfer {
    /// Its node renews it, so it lapses if that dies.
    Export { id: RequestId, until: Millis },
    /// Of the export with this checksum. Its jobs are frozen.
    Import { checksum: String },
}

impl Transfer {
    pub fn is_under_way(&self, now: Millis) -> bool {
        !matches!(self, Self::Export { until, .. } if *until < now)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TransferChange {
    /// A renewal fails if the export has lapsed.
    Export {
        id: RequestId,
        now: Millis,
        until: Millis,
        is_renewal: bool,
    },
    /// Does nothing if that import is under way.
    Import {
        checksum: String,
        definitions: Box<Definitions>,
        modules: Vec<Bytes>,
    },
    EndExport(RequestId),
    /// Lets its jobs run.
    EndImport {
        checksum: String,
    },
}

/// All that an export takes from the catalog. No secret is among it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definitions {
    pub topics: Vec<Arc<Topic>>,
    pub tables: Vec<Arc<Table>>,
    pub jobs: Vec<Job>,
    pub functions: Vec<Arc<Function>>,
    pub schemas: BTreeMap<SchemaId, Arc<StoredSchema>>,
    pub subjects: BTreeMap<String, Arc<Subject>>,
    pub registry_settings: Settings,
    /// With their ACLs and quotas. `None` in an export of the first release.
    #[serde(default)]
    pub users: Option<BTreeMap<String, Arc<User>>>,
    /// The stamps of its records, and those in its jobs' state, go by them.
    #[serde(default)]
    pub clock_corrections: Vec<Millis>,
}
