//! The catalog's entries for plain views, and for what users say about tables, views and their columns.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A named query. It stores no rows, and each query or job that reads it runs it as a subquery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlainView {
    pub name: String,
    /// The statement that defines the view.
    pub source: String,
    /// The tables and views that its query names. They cannot be dropped while it exists.
    pub reads: Vec<String>,
    /// It rises whenever the query is replaced by another, so a job can tell that it was planned with an older one.
    pub revision: u64,
}

/// The comment, owner and labels of a table, a view or a column. An empty text means that there is none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annotation {
    pub comment: String,
    pub owner: String,
    pub labels: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annotations {
    pub own: Annotation,
    pub columns: BTreeMap<String, Annotation>,
}

/// Sets the parts of an annotation that are given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annotate {
    pub table: String,
    pub column: Option<String>,
    pub comment: Option<String>,
    pub owner: Option<String>,
    pub labels: Option<BTreeSet<String>>,
}

impl Annotate {
    pub fn applied_to(&self, before: Annotation) -> Annotation {
        Annotation {
            comment: self.comment.clone().unwrap_or(before.comment),
            owner: self.owner.clone().unwrap_or(before.owner),
            labels: self.labels.clone().unwrap_or(before.labels),
        }
    }
}
