//! Builds a runtime from an OCI image, flattening its layers.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::net::IpAddr;
use std::path::Path;

use dynocap_layer::Meta;
use dynocap_layer::TarReader;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::ImageIndexEntry;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde::Deserialize;

use crate::candidate::{Build, Built};
use crate::compression::decompress;
use crate::disk::blocking;
use crate::download::ExpectedFile;
use crate::error::causes;
use crate::spec::image_reference;
use crate::system::{self, Accounts};
use crate::tree::{self, Tree, TreeError, USER};
use crate::{Arch, Input, RuntimeError, http};

const MAX_ACCOUNTS_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct ImageConfig {
    os: String,
    architecture: String,
    config: Option<RunConfig>,
}

#[derive(Deserialize)]
struct RunConfig {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

pub(crate) async fn build(
    build: &Build<'_>,
    image: &str,
    mut tree: Tree,
) -> Result<Built, RuntimeError> {
    let name = image.to_owned();
    let unusable = move |reason: String| RuntimeError::Image { image: name.clone(), reason };
    let reference = image_reference(image)?;
    build.progress_log.step(format_args!("Reading the manifest of {image}"), 0);
    let client = client(&reference, build.arch).map_err(|error| unusable(causes(&error)))?;
    let pulled = client.pull_manifest_and_config(&reference, &RegistryAuth::Anonymous).await;
    let (manifest, digest, config) = pulled.map_err(|error| unusable(causes(&error)))?;
    let config: ImageConfig = serde_json::from_str(&config).map_err(|e| unusable(causes(&e)))?;
    let (os, arch) = (config.os, config.architecture);
    if (&*os, &*arch) != ("linux", build.arch.debian()) {
        let wanted = build.arch.debian();
        return Err(unusable(format!("it is for {os}/{arch}, and guests here are linux/{wanted}")));
    }

    let sha256 = |text: &str| text.parse().map_err(|_| unusable(format!("{text} is no SHA-256")));
    let mut inputs = vec![Input { name: image.to_owned(), digest: sha256(&digest)? }];
    let size = |size: i64| u64::try_from(size).unwrap_or(0).min(1 << 44);
    let total = manifest.layers.iter().map(|layer| size(layer.size)).sum();
    let meter = build.progress_log.step(format_args!("Downloading {image}"), total);
    let mut archives = Vec::new();
    for (index, layer) in manifest.layers.iter().enumerate() {
        let name = format!("layer {} of {image}", index + 1);
        let wanted = ExpectedFile { name, digest: sha256(&layer.digest)?, size: size(layer.size) };
        // Pull by digest only, because the URLs in a layer's descriptor could point anywhere.
        let open = || client.pull_blob_stream(&reference, layer.digest.as_str());
        let path = build.downloads.get_with(&wanted, &meter, open).await?;
        inputs.push(Input { name: wanted.name.clone(), digest: wanted.digest });
        archives.push((wanted, path));
    }

    let meter =
        build.progress_log.step(format_args!("Writing the image of {}", build.spec.name), total);
    let mut env = vec![format!("PATH={}", system::PATH)];
    let image_env = config.config.and_then(|config| config.env).unwrap_or_default();
    // `HOME` and `USER` are dropped, because they describe the image's user and not the guest's.
    env.extend(
        image_env.into_iter().filter(|v| !v.starts_with("HOME=") && !v.starts_with("USER=")),
    );
    blocking(move || {
        let mut accounts = Accounts::default();
        for (index, (wanted, path)) in archives.iter().enumerate() {
            let applied = apply(path, index > 0, &mut tree, &mut accounts);
            applied.map_err(|error| error.into_runtime_error(&wanted.name))?;
            meter.advance(wanted.size);
        }
        if !tree.exists("bin/sh") {
            return Err(unusable("it has no /bin/sh".into()));
        }
        system::complete(&mut tree, &accounts)?;
        Ok(Built { layer: tree.finish()?, env, inputs, warnings: Vec::new() })
    })
    .await
}

fn client(reference: &Reference, arch: Arch) -> oci_client::errors::Result<Client> {
    let for_guest = move |entries: &[ImageIndexEntry]| {
        let entry = entries.iter().find(|entry| {
            entry.platform.as_ref().is_some_and(|platform| {
                platform.os.to_string() == "linux"
                    && platform.architecture.to_string() == arch.debian()
            })
        });
        entry.map(|entry| entry.digest.clone())
    };
    let plain = is_loopback(reference.registry());
    http::install_tls();
    Client::try_from(ClientConfig {
        protocol: if plain { ClientProtocol::Http } else { ClientProtocol::Https },
        platform_resolver: Some(Box::new(for_guest)),
        connect_timeout: Some(http::CONNECT_TIMEOUT),
        read_timeout: Some(http::READ_TIMEOUT),
        ..ClientConfig::default()
    })
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or(registry);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn apply(
    path: &Path,
    has_lower_layers: bool,
    tree: &mut Tree,
    accounts: &mut Accounts,
) -> Result<(), TreeError> {
    let open = || {
        let file = BufReader::with_capacity(1 << 16, File::open(path)?);
        io::Result::Ok(TarReader::new(decompress(file)?))
    };
    // Apply whiteouts in a first pass. A whiteout hides only files of lower layers, wherever it
    // appears in its own layer.
    if has_lower_layers {
        for entry in open()?.entries()? {
            let path = entry?.path_bytes().into_owned();
            let (parent, name) = tree::split(&path);
            match name.strip_prefix(b".wh.") {
                Some(b".wh..opq") => tree.writer.clear_dir(&tree.resolve(parent)),
                None | Some(b"" | b"." | b"..") => {}
                Some(hidden) => tree.writer.remove(&tree.place(&tree::join(parent, hidden))),
            }
        }
    }
    for entry in open()?.entries()? {
        let mut entry = entry?;
        let path = entry.path_bytes().into_owned();
        if path.split(|&byte| byte == b'/').any(|name| name.starts_with(b".wh.")) {
            continue;
        }
        let path = tree.place(path.strip_suffix(b"/").unwrap_or(&path));
        let meta = meta_of(&path, entry.header())?;
        let list = match &path[..] {
            b"etc/passwd" => Some(&mut accounts.passwd),
            b"etc/group" => Some(&mut accounts.group),
            _ => None,
        };
        if let Some(list) = list {
            let mut content = Vec::new();
            entry.take(MAX_ACCOUNTS_BYTES).read_to_end(&mut content)?;
            *list = String::from_utf8_lossy(&content).into_owned();
        } else {
            tree.entry(&path, meta, &mut entry, <[u8]>::to_vec)?;
        }
    }
    Ok(())
}

fn meta_of(path: &[u8], header: &tar::Header) -> io::Result<Meta> {
    let (mode, mtime) = ((header.mode()? & 0o7777) as u16, header.mtime()? as i64);
    // Language images install global packages in /usr/local, so the guest's user must own that
    // tree.
    if path == b"usr/local" || path.starts_with(b"usr/local/") {
        return Ok(Meta { mtime, ..tree::meta(mode, USER) });
    }
    Ok(Meta { mode, uid: header.uid()? as u32, gid: header.gid()? as u32, mtime, mtime_nanos: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_reached_without_tls() {
        assert!(["localhost", "localhost:5000", "127.0.0.1:5000"].into_iter().all(is_loopback));
        assert!(!["localhost.test", "127.0.0.1.test:80", "10.0.0.1"].into_iter().any(is_loopback));
    }

    #[test]
    fn whiteouts_hide_lower_layers_only() {
        let directory = tempfile::tempdir().unwrap();
        let mut tree = Tree::create(&directory.path().join("layer"), Default::default()).unwrap();
        let empty = directory.path().join("empty");
        File::create(&empty).unwrap();
        let layers = [
            &["a/old", "b/old", "b/kept", "c/deep/old"][..],
            &["a/new", "a/.wh..wh..opq", "b/.wh.old", "c/new", ".wh.c", "b/.wh."],
        ];
        for (index, files) in layers.iter().enumerate() {
            let path = directory.path().join("archive");
            let mut archive = tar::Builder::new(File::create(&path).unwrap());
            for file in *files {
                archive.append_path_with_name(&empty, file).unwrap();
            }
            archive.finish().unwrap();
            apply(&path, index > 0, &mut tree, &mut Accounts::default()).unwrap();
        }
        let layer = tree.finish().unwrap();
        let mut paths: Vec<_> =
            layer.descendants(b"").map(|e| e.unwrap().path.to_string()).collect();
        paths.sort();
        assert_eq!(paths, ["a", "a/new", "b", "b/kept", "c", "c/new"]);
    }
}
