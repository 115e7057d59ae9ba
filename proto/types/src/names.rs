//! How the names that users give are compared.

/// The form in which the names of tables, columns and jobs are compared.
pub fn fold_case(name: &str) -> String {
    name.to_lowercase()
}

/// Defines enums whose variants users write as words. Parsing ignores case, and takes `-` and `_` as the same.
macro_rules! words {
    ($($(#[$doc:meta])* $kind:ident, $noun:literal, $help:literal { $($name:ident = $word:literal),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $kind { $($name),* }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$name => $word),* })
            }
        }

        impl std::str::FromStr for $kind {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text.replace('_', "-") {
                    $(given if given.eq_ignore_ascii_case(&$word.replace('_', "-")) => Ok(Self::$name),)*
                    _ => Err($crate::Error::invalid(format!("`{}` is not {}", $crate::units::excerpt(text), $noun))
                        .with_help(format!("{} {}", $help, [$($word),*].join(", ")))),
                }
            }
        }
    )*};
}
pub(crate) use words;
