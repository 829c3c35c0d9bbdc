//! The host's certificates, and the list of valid client credentials.
//!
//! A valid signature is not enough: a certificate is accepted only while its file is in `clients/`.
//! So revoking a credential only deletes a file and needs no daemon, and losing the list locks
//! clients out instead of letting them in.

use std::fmt;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dynocap_layer::Digest;
use dynocap_proto::Failure;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::clock::Clock;
use crate::error::{Context, Error, Result};
use crate::home;
use crate::record::ClientName;

const DAY: Duration = Duration::from_secs(86_400);
const VALID_DAYS: u32 = 3650;
const FORMAT_VERSION: u32 = 1;
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

/// A client credential that has been issued and not revoked.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssuedCredential {
    format_version: u32,
    pub client: ClientName,
    pub issued_at_unix: i64,
}

/// The certificate authority in the `remote` directory of a home.
#[derive(Clone)]
pub struct Authority(PathBuf);

impl Authority {
    pub fn of_home(home: &Path) -> Self {
        Self(home.join("remote"))
    }

    pub fn directory(&self) -> &Path {
        &self.0
    }

    /// Issues the host's certificate for these names. An existing authority is kept, so every
    /// client credential stays valid. Returns whether a new authority was created.
    pub fn init(&self, names: &[String]) -> Result<bool, Failure> {
        let is_name = |name: &&String| {
            name.parse::<IpAddr>().is_ok() || DnsName::try_from(name.as_str()).is_ok()
        };
        if let Some(bad) = names.iter().find(|name| !is_name(name)) {
            let problem = format!("{bad:?} is neither a host name nor an IP address.");
            return Err(
                Error::usage(problem, "Give what clients connect to, without a port.").into()
            );
        }
        let clients = self.clients();
        DirBuilder::new().recursive(true).mode(0o700).create(&clients).at("create", &clients)?;
        let is_new = !self.ca().exists();
        if is_new {
            create_file(&self.ca(), &new_authority().map_err(internal)?)?;
        }
        let params = CertificateParams::new(names).map_err(internal)?;
        let (pem, _) = self.certify(params, "dynocap host", ExtendedKeyUsagePurpose::ServerAuth)?;
        draft(&self.host(), &pem)?.persist(self.host()).at("write", &self.host())?;
        Ok(is_new)
    }

    /// Writes a new credential to `out`, which must not exist.
    pub fn issue(&self, client: &ClientName, out: &Path) -> Result<(), Failure> {
        if out.symlink_metadata().is_ok() {
            let problem = format!("{} exists already.", out.display());
            return Err(Error::usage(problem, "Name a new file with --out.").into());
        }
        let usage = ExtendedKeyUsagePurpose::ClientAuth;
        let (pem, certificate) =
            self.certify(CertificateParams::default(), &client.to_string(), usage)?;
        let issued = IssuedCredential {
            format_version: FORMAT_VERSION,
            client: client.clone(),
            issued_at_unix: Clock::Host.unix_seconds(),
        };
        create_file(out, &pem).map_err(|error| {
            Error::missing(error.to_string(), "Name a file in a directory that you can write to.")
        })?;
        let json = serde_json::to_string(&issued).expect("plain data");
        Ok(create_file(&self.entry(&certificate), &json)?)
    }

    /// Revokes all of a client's credentials, and returns their number.
    pub fn revoke(&self, client: &ClientName) -> Result<usize, Failure> {
        let mut entries = self.entries()?;
        entries.retain(|(_, issued)| issued.client == *client);
        if entries.is_empty() {
            let problem = format!("{client} has no credential for this host.");
            return Err(
                Error::missing(problem, "`dynocap host clients` lists those who do.").into()
            );
        }
        entries.iter().try_for_each(|(path, _)| fs::remove_file(path).at("delete", path))?;
        home::sync(&self.clients())?;
        Ok(entries.len())
    }

    /// Lists the valid credentials, sorted by client and then by age, oldest first.
    pub fn issued(&self) -> Result<Vec<IssuedCredential>, Failure> {
        let mut all: Vec<_> = self.entries()?.into_iter().map(|(_, issued)| issued).collect();
        all.sort_by_key(|issued| (issued.client.clone(), issued.issued_at_unix));
        Ok(all)
    }

    /// Returns the client that owns this certificate, or `None` if the certificate was revoked.
    pub(crate) async fn client_of(&self, certificate: &[u8]) -> Result<Option<ClientName>> {
        let path = self.entry(certificate);
        match tokio::fs::read(&path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            json => Ok(Some(parse(&json.at("read", &path)?, &path)?.client)),
        }
    }

    /// Builds a TLS configuration that requires a client certificate signed by this authority.
    pub(crate) fn tls(&self) -> Result<ServerConfig> {
        let (path, pem) = (self.host(), self.read(&self.host())?);
        let configure = || -> Result<_, Box<dyn std::error::Error>> {
            let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())?;
            let mut chain = CertificateDer::pem_slice_iter(pem.as_bytes());
            let mut next = || chain.next().ok_or("a certificate is missing");
            let (own, mut roots) = (next()??, RootCertStore::empty());
            roots.add(next()??)?;
            let provider = dynocap_gateway::cryptography();
            let clients =
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone());
            Ok(ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(clients.build()?)
                .with_single_cert(vec![own], key)?)
        };
        let mut config = configure().map_err(|cause| damaged(&path, cause))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    /// Creates a key and a certificate. Returns the key, the certificate and the authority's
    /// certificate as PEM, and also the new certificate as DER.
    fn certify(
        &self,
        mut params: CertificateParams,
        name: &str,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<(String, CertificateDer<'static>)> {
        let (path, pem) = (self.ca(), self.read(&self.ca())?);
        let (ca_key, ca) = pem.split_at(pem.find(CERTIFICATE).unwrap_or(0));
        let issuer = KeyPair::from_pem(ca_key).and_then(|key| Issuer::from_ca_cert_pem(ca, key));
        let issuer = issuer.map_err(|cause| damaged(&path, cause))?;
        describe(&mut params, name, VALID_DAYS);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(internal)?;
        let certificate = params.signed_by(&key, &issuer).map_err(internal)?;
        Ok((key.serialize_pem() + &certificate.pem() + ca, certificate.into()))
    }

    fn entries(&self) -> Result<Vec<(PathBuf, IssuedCredential)>> {
        self.read(&self.ca())?;
        let (directory, mut entries) = (self.clients(), Vec::new());
        for entry in fs::read_dir(&directory).at("list", &directory)? {
            let path = entry.at("list", &directory)?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                let issued = parse(&fs::read(&path).at("read", &path)?, &path)?;
                entries.push((path, issued));
            }
        }
        Ok(entries)
    }

    fn read(&self, path: &Path) -> Result<String> {
        match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::missing(
                format!("This host has no certificates in {}.", self.0.display()),
                "Make them with `dynocap host init --name HOSTNAME`.",
            )),
            read => read.at("read", path),
        }
    }

    fn ca(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    fn host(&self) -> PathBuf {
        self.0.join("host.pem")
    }

    fn clients(&self) -> PathBuf {
        self.0.join("clients")
    }

    fn entry(&self, certificate: &[u8]) -> PathBuf {
        self.clients().join(Digest(Sha256::digest(certificate).into()).hex() + ".json")
    }
}

fn new_authority() -> Result<String, rcgen::Error> {
    let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
    // Give each authority a unique name, so that a certificate from another host is reported as
    // having an unknown issuer and not as having a bad signature.
    describe(&mut params, &format!("dynocap CA {:016x}", rand::random::<u64>()), 3 * VALID_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(key.serialize_pem() + &params.self_signed(&key)?.pem())
}

fn describe(params: &mut CertificateParams, name: &str, days: u32) {
    params.distinguished_name.push(DnType::CommonName, name);
    // The validity starts a day early, to allow for clock skew.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
}

fn parse(json: &[u8], path: &Path) -> Result<IssuedCredential> {
    let issued: IssuedCredential =
        serde_json::from_slice(json).map_err(|cause| damaged(path, cause))?;
    let (found, known) = (issued.format_version, FORMAT_VERSION);
    if found > known {
        return Err(Error::NewerStore { path: path.to_owned(), found, known });
    }
    Ok(issued)
}

/// Writes `text` to a temporary file beside `path`, which only this user can read.
fn draft(path: &Path, text: &str) -> Result<tempfile::NamedTempFile> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all().map(|()| file)
    };
    // Keep only the error's kind, because the full error would name the temporary file.
    write().map_err(|error: io::Error| io::Error::from(error.kind())).at("write", path)
}

fn create_file(path: &Path, text: &str) -> Result<()> {
    draft(path, text)?.persist_noclobber(path).map(drop).at("create", path)
}

fn damaged(path: &Path, cause: impl fmt::Display) -> Error {
    Error::usage(
        format!("{} is damaged: {cause}.", path.display()),
        "Restore it from a backup. Or delete it, run `dynocap host init`, and issue new \
         credentials where the old ones are refused.",
    )
}

fn internal(error: rcgen::Error) -> Error {
    Error::Internal(format!("a certificate could not be made: {error}"))
}
