//! Why a command ended early.

use logmill_client::Error;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, derive_more::From)]
pub enum Failure {
    /// The reader of stdout has closed the pipe, which is not an error.
    ClosedPipe,
    /// A check has found a difference, and has printed it.
    Differs,
    #[from]
    Error(Error),
}

impl Failure {
    pub fn new(message: String) -> Self {
        Self::Error(Error::invalid(message))
    }

    pub fn of_stdout(cause: std::io::Error) -> Self {
        match cause.kind() {
            std::io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::new(format!("cannot write to stdout: {cause}")),
        }
    }
}
