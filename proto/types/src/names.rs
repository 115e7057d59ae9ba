//! How the names that users give are compared.

/// The form in which the names of tables, columns and jobs are compared.
pub fn fold_case(name: &str) -> String {
    name.to_lowercase()
}
