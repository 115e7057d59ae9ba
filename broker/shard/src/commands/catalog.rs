//! Changes the catalog's rows. The proposer has validated the change, so apply only checks the base version.

use bytes::Bytes;
use logmill_types::CatalogVersion;
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome, Refusal};
use crate::keys;
use crate::store::Write;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatalogUpdate {
    pub from: CatalogVersion,
    pub to: CatalogVersion,
    /// `None` deletes a row.
    pub rows: Vec<(String, Option<Bytes>)>,
}

impl Apply<'_> {
    pub(super) fn update_catalog(&mut self, update: CatalogUpdate) -> Outcome {
        if update.from != self.model.applied.catalog_version {
            return Outcome::Refused(Refusal::StaleVersion);
        }
        self.model.applied.catalog_version = update.to;
        for (name, row) in update.rows {
            let key = [keys::CATALOG_ROWS, name.as_bytes()].concat();
            self.writes.push(match row {
                Some(row) => Write::Put(key, row),
                None => Write::Delete(key),
            });
        }
        Outcome::Done
    }
}
