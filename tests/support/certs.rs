//! A set that `logmill certs` has made.

use std::path::PathBuf;
use std::sync::Arc;

use logmill_client::Security;
use logmill_wire::tls;
use tempfile::TempDir;

use super::{logmill, succeed};

#[derive(Clone)]
pub struct Certs(Arc<TempDir>);

impl Certs {
    pub fn make(flags: &[&str]) -> Self {
        let certs = Self(Arc::new(TempDir::new().unwrap()));
        certs.add(flags);
        certs
    }

    pub fn add(&self, flags: &[&str]) {
        succeed(logmill(["certs", "--dir"]).arg(self.0.path()).args(flags));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.pem"))
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// With no login.
    pub fn trust(&self) -> Security {
        Security::new(&self.read("ca")).unwrap()
    }

    pub fn of(&self, user: &str) -> Security {
        self.trust().certificate(&self.read(user), &self.read(&format!("{user}-key"))).unwrap()
    }

    /// With the certificate of this name, if one is given.
    pub fn config(&self, name: Option<&str>) -> rustls::ClientConfig {
        let identity = name.map(|name| tls::identity(&self.read(name), &self.read(&format!("{name}-key"))).unwrap());
        tls::client_config(tls::roots(&self.read("ca")).unwrap(), identity).unwrap()
    }

    /// It speaks plain HTTP too.
    pub fn http(&self, name: Option<&str>) -> reqwest::Client {
        reqwest::Client::builder().tls_backend_preconfigured(self.config(name)).no_proxy().build().unwrap()
    }
}
