//! What the catalog knows of an export or an import of the whole cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use logmill_types::RequestId;
use logmill_types::access::User;
use logmill_types::registry::{SchemaId, Settings, StoredSchema, Subject};
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use crate::{Annotations, Function, Job, PlainView, Table, Topic};

/// An export or import in progress. Retention and compaction delete nothing until it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transfer {
    /// The exporting node renews this lease, so it expires if that node dies.
    Export { id: RequestId, until: Millis },
    /// An import of the export with this checksum. The imported jobs are frozen until it ends.
    Import { checksum: String },
}

impl Transfer {
    pub fn is_under_way(&self, now: Millis) -> bool {
        !matches!(self, Self::Export { until, .. } if *until < now)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TransferChange {
    /// Takes or renews the export's lease. A renewal fails if the lease has expired.
    Export {
        id: RequestId,
        now: Millis,
        until: Millis,
        is_renewal: bool,
    },
    /// Begins an import. It is ignored if the same import is already in progress.
    Import {
        checksum: String,
        definitions: Box<Definitions>,
        modules: Vec<Bytes>,
    },
    EndExport(RequestId),
    /// Ends the import and unfreezes its jobs.
    EndImport {
        checksum: String,
    },
}

/// Everything that an export takes from the catalog. Secrets are not exported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definitions {
    pub topics: Vec<Arc<Topic>>,
    pub tables: Vec<Arc<Table>>,
    #[serde(default)]
    pub views: BTreeMap<String, Arc<PlainView>>,
    #[serde(default)]
    pub annotations: BTreeMap<String, Arc<Annotations>>,
    pub jobs: Vec<Job>,
    pub functions: Vec<Arc<Function>>,
    pub schemas: BTreeMap<SchemaId, Arc<StoredSchema>>,
    pub subjects: BTreeMap<String, Arc<Subject>>,
    pub registry_settings: Settings,
    /// The users with their ACLs and quotas. It is `None` in an export written by the first release.
    #[serde(default)]
    pub users: Option<BTreeMap<String, Arc<User>>>,
    /// The clock corrections that are needed to interpret the stamps in the exported records and job state.
    #[serde(default)]
    pub clock_corrections: Vec<Millis>,
}
