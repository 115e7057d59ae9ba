//! `logmill certs`: a CA, a certificate for the nodes, one for each user, and the list of those that are revoked.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use logmill_client::{Error, Result};
use logmill_server::REVOCATIONS_FILE;
use logmill_types::units::excerpt;
use logmill_wire::tls::{self, NODE_NAME, unusable};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, SerialNumber,
};
use x509_cert::Certificate;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;

use crate::failure::Outcome;
use crate::login::read_file;
use crate::output::note;

const AUTHORITY_NAME: &str = "Logmill CA";
const AUTHORITY_DAYS: u32 = 7300;

/// How far a certificate's start is backdated, to allow for hosts whose clocks are behind.
const SKEW: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Args {
    /// Where the files go. A CA that is there signs the new certificates
    #[arg(long, default_value = "certs", value_name = "DIR")]
    dir: PathBuf,
    /// A name or an address at which the nodes are reached, beside loopback. Repeat it for each
    #[arg(long, value_name = "HOST")]
    host: Vec<String>,
    /// Make a certificate for this user. Repeat it for more
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Revoke all certificates of this user, or the one in this file. Repeat it for more
    #[arg(long, value_name = "NAME|FILE")]
    revoke: Vec<String>,
    /// How long the certificates last
    #[arg(long, default_value_t = 825, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

fn failed(cause: rcgen::Error) -> Error {
    Error::invalid(format!("a certificate cannot be made: {cause}"))
}

fn params(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).map_err(failed)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - SKEW).into(), (now + Duration::from_hours(24) * days).into());
    (params.is_ca, params.key_usages) = (IsCa::ExplicitNoCa, vec![KeyUsagePurpose::DigitalSignature]);
    Ok(params)
}

/// Writes a file atomically, since a node may be reading it.
fn write(path: &Path, text: &str, mode: u32) -> Result<()> {
    let written = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file.persist(path)?)
    });
    written.map(drop).map_err(|cause| Error::invalid(format!("{} cannot be written: {cause}", path.display())))
}

fn paths(dir: &Path, name: &str) -> [PathBuf; 2] {
    [dir.join(format!("{name}.pem")), dir.join(format!("{name}-key.pem"))]
}

/// Returns the file that keeps a user's renewed certificates, so that they can still be revoked by the user's name.
fn earlier_path(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{name}.earlier"))
}

fn save([certificate, key]: &[PathBuf; 2], made: &rcgen::Certificate, pair: &KeyPair) -> Result<()> {
    write(key, &pair.serialize_pem(), 0o600)?;
    write(certificate, &made.pem(), 0o644)?;
    note(format_args!("wrote {} and {}", certificate.display(), key.display()));
    Ok(())
}

/// Loads or creates the CA. Also returns its certificate, and whether it was just created.
fn authority(dir: &Path) -> Result<(Issuer<'static, KeyPair>, Vec<u8>, bool)> {
    let (mut params, paths) = (params(AUTHORITY_NAME, Vec::new(), AUTHORITY_DAYS)?, paths(dir, "ca"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let is_new = !paths.iter().any(|path| path.exists());
    if is_new {
        let pair = KeyPair::generate().map_err(failed)?;
        save(&paths, &params.self_signed(&pair).map_err(failed)?, &pair)?;
    }
    let pair = KeyPair::from_pem(&String::from_utf8_lossy(&read_file(&paths[1])?));
    let pair = pair.map_err(|_| unusable(&paths[1].display().to_string(), "it holds no unencrypted key"))?;
    Ok((Issuer::new(params, pair), read_file(&paths[0])?, is_new))
}

/// Returns the serial numbers of the revoked certificates, with the time of each revocation.
fn revoked_so_far(list: &Path) -> Result<BTreeMap<Vec<u8>, SystemTime>> {
    let (lists, mut revoked) = (list.exists().then(|| tls::revocation_lists(&read_file(list)?)), BTreeMap::new());
    for der in lists.transpose()?.unwrap_or_default() {
        let parsed = CertificateList::from_der(&der).map_err(|cause| unusable(&list.display().to_string(), cause))?;
        let entries = parsed.tbs_cert_list.revoked_certificates.into_iter().flatten();
        revoked.extend(entries.map(|it| (it.serial_number.as_bytes().to_vec(), it.revocation_date.to_system_time())));
    }
    Ok(revoked)
}

/// Adds certificates to the CA's list. Each is given by its user's name or its file.
fn revoke(dir: &Path, issuer: &Issuer<'_, KeyPair>, authority: &[u8], certificates: &[String]) -> Result<()> {
    let (list, now) = (dir.join(REVOCATIONS_FILE), SystemTime::now());
    let mut revoked = revoked_so_far(&list)?;
    for given in certificates {
        let of_user = [paths(dir, given)[0].clone(), earlier_path(dir, given)].into_iter().filter(|path| path.exists());
        let (mut files, mut valid): (Vec<_>, _) = (of_user.collect(), Vec::new());
        let is_user = !files.is_empty();
        if !is_user && !Path::new(given).exists() {
            let problem = format!("`{given}` is neither a file nor a user with a certificate in {}", dir.display());
            return Err(Error::invalid(problem));
        }
        files.extend((!is_user).then(|| given.into()));
        for path in files {
            let mut all = tls::certificates(&path.display().to_string(), &read_file(&path)?)?;
            // Any further certificates in a file that was named directly belong to the issuers.
            all.truncate(if is_user { usize::MAX } else { 1 });
            for der in all {
                valid.extend(tls::has_signed(authority, &der)?.then_some(der));
            }
        }
        if valid.is_empty() {
            let problem = format!("the certificate of `{given}` is not from the CA in {}, or has ended", dir.display());
            return Err(Error::invalid(problem));
        }
        for der in valid {
            let certificate = Certificate::from_der(&der).map_err(|cause| unusable(given, cause))?;
            revoked.entry(certificate.tbs_certificate.serial_number.as_bytes().to_vec()).or_insert(now);
        }
    }
    let entry = |(serial, time): (&Vec<u8>, &SystemTime)| {
        let (serial_number, revocation_time) = (SerialNumber::from_slice(serial), (*time).into());
        RevokedCertParams { serial_number, revocation_time, reason_code: None, invalidity_date: None }
    };
    let params = CertificateRevocationListParams {
        this_update: (now - SKEW).into(),
        next_update: (now + Duration::from_hours(24) * AUTHORITY_DAYS).into(),
        crl_number: (revoked.len() as u64).into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.iter().map(entry).collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    write(&list, &params.signed_by(issuer).and_then(|signed| signed.pem()).map_err(failed)?, 0o644)?;
    note(format_args!("wrote {}. Copy it to each node, beside its --tls-ca", list.display()));
    Ok(())
}

fn check_names(hosts: &[String], users: &[String]) -> Result<()> {
    let is_host = |host: &&String| tls::is_host(host.strip_prefix("*.").unwrap_or(host));
    if let Some(host) = hosts.iter().find(|host| !is_host(host)) {
        return Err(Error::invalid(format!("`{}` is not a host's name or address", excerpt(host)))
            .with_help("leave out the port"));
    }
    for user in users {
        logmill_types::access::check_user_name(user)?;
        if ["ca", "node", "*"].contains(&user.to_ascii_lowercase().as_str()) || user.ends_with("-key") {
            return Err(Error::invalid(format!("no certificate can be made for a user `{user}`"))
                .with_help("choose another name"));
        }
    }
    Ok(())
}

pub fn run(Args { dir, host: mut hosts, user: mut users, revoke: revoked, days }: Args) -> Outcome {
    check_names(&hosts, &users)?;
    if !revoked.is_empty() && !paths(&dir, "ca")[0].exists() {
        return Err(Error::invalid(format!("{} has no CA", dir.display()))
            .with_help("give its folder as --dir")
            .into());
    }
    fs::create_dir_all(&dir).map_err(|cause| Error::invalid(format!("{} cannot be made: {cause}", dir.display())))?;
    let (issuer, authority, is_new) = authority(&dir)?;
    if !revoked.is_empty() {
        revoke(&dir, &issuer, &authority, &revoked)?;
    }
    let issue = |file: &str, mut params: CertificateParams, purposes| {
        (params.extended_key_usages, params.use_authority_key_identifier_extension) = (purposes, true);
        let pair = KeyPair::generate().map_err(failed)?;
        let made = params.signed_by(&pair, &issuer).map_err(failed)?;
        if !tls::has_signed(&authority, made.der())? {
            let problem = format!("the CA in {} is not one that `logmill certs` made, or has ended", dir.display());
            return Err(Error::invalid(problem).with_help("sign with its own tools, or choose another --dir"));
        }
        let (paths, earlier) = (paths(&dir, file), earlier_path(&dir, file));
        if paths[0].exists() && file != "node" {
            let kept = earlier.exists().then(|| read_file(&earlier)).transpose()?.unwrap_or_default();
            write(&earlier, &String::from_utf8_lossy(&[kept, read_file(&paths[0])?].join(&b'\n')), 0o644)?;
        }
        save(&paths, &made, &pair)
    };
    if is_new || !hosts.is_empty() {
        hosts.extend([NODE_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned));
        issue("node", params(NODE_NAME, hosts, days)?, vec![ServerAuth, ClientAuth])?;
    } else if users.is_empty() && revoked.is_empty() {
        note("the set is there. --host renews the nodes' certificate, and --user makes or renews a user's");
    }
    if is_new && users.iter().all(|user| user != "admin") {
        users.push("admin".to_owned());
    }
    Ok(users.iter().try_for_each(|user| issue(user, params(user, Vec::new(), days)?, vec![ClientAuth]))?)
}
