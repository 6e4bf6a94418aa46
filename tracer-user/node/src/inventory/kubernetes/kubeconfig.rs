//! A kubeconfig's current server and credentials. No message quotes the file, and no plugin in it is run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_norway::Value;

use crate::inventory::host_files;

/// It holds credentials, so it does not implement `Debug` and cannot be logged.
pub struct Kubeconfig {
    pub server: String,
    pub server_name: Option<String>,
    pub insecure: bool,
    /// This field and the next two hold PEM.
    pub authority: Option<Vec<u8>>,
    pub certificate: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    pub token: Option<String>,
}

/// A named cluster, user or context, and the file that defines it. Its relative paths start from there.
#[derive(Clone, Copy)]
struct Entry<'a>(&'a Value, &'a Path);

impl Kubeconfig {
    /// Merges the files as kubectl does: the first to define something wins, and of several files any may be missing.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let present = paths.iter().filter(|path| paths.len() == 1 || path.exists());
        let documents: Vec<(Value, &Path)> = present.map(|path| Ok((parse(path)?, &**path))).collect::<Result<_>>()?;
        let find = |kind: &str, name: &str| {
            documents.iter().find_map(|(document, path)| {
                let entries = document[format!("{kind}s").as_str()].as_sequence()?;
                Some(Entry(&entries.iter().find(|entry| entry["name"] == name)?[kind], path))
            })
        };
        let current = documents.iter().find_map(|(document, path)| Entry(document, path).text("current-context"));
        let context = current.and_then(|name| find("context", name)).context("it has no current context")?;
        let cluster = context.text("cluster").and_then(|name| find("cluster", name));
        let cluster = cluster.context("its current context has no cluster")?;
        let user = context.text("user").and_then(|name| find("user", name)).unwrap_or(Entry(&Value::Null, cluster.1));

        let in_file = user.file("tokenFile")?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let token = user.text("token").map(str::to_owned).or(in_file).map(|token| token.trim().to_owned());
        let certificate = user.pem("client-certificate")?;
        if token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            bail!("its token has a space or a control character");
        }
        if token.is_none() && certificate.is_none() && !(user.0["exec"].is_null() && user.0["auth-provider"].is_null())
        {
            bail!("its user logs in through a plugin, and lasthop runs none; give it a token or a client certificate");
        }
        Ok(Self {
            server: cluster.text("server").context("its cluster has no server")?.to_owned(),
            server_name: cluster.text("tls-server-name").map(str::to_owned),
            insecure: cluster.0["insecure-skip-tls-verify"] == true,
            authority: cluster.pem("certificate-authority")?,
            key: user.pem("client-key")?,
            certificate,
            token,
        })
    }
}

fn parse(path: &Path) -> Result<Value> {
    let bytes = host_files::read(path).map_err(|error| anyhow!("cannot read {path:?}: {error}"))?;
    serde_norway::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).map_err(|error| {
        anyhow!("{path:?} is not YAML, at line {}", error.location().map_or(1, |location| location.line()))
    })
}

impl<'a> Entry<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        self.0[key].as_str().filter(|text| !text.is_empty())
    }

    fn file(self, key: &str) -> Result<Option<Vec<u8>>> {
        let read = |name| host_files::read(&self.1.parent().unwrap_or(self.1).join(name));
        self.text(key).map(read).transpose().map_err(|error| anyhow!("cannot read its {key}: {error}"))
    }

    fn pem(self, key: &str) -> Result<Option<Vec<u8>>> {
        let Some(data) = self.text(&format!("{key}-data")) else { return self.file(key) };
        let data: String = data.split_whitespace().collect();
        BASE64_STANDARD.decode(data).map(Some).map_err(|_| anyhow!("its {key}-data is not base64"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTER: &str = "current-context: a\r\ncontexts: [{name: a, context: {cluster: c, user: u}}]\r\n\
        clusters:\r\n- name: c\r\n  cluster: {server: 'https://192.0.2.1:6443', certificate-authority-data: UEVN}\r\n";

    fn read(texts: &[&str]) -> Result<Kubeconfig> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("token"), "hunter2\n")?;
        let paths: Vec<PathBuf> = (0..=texts.len()).map(|index| folder.path().join(index.to_string())).collect();
        paths.iter().zip(texts).try_for_each(|(path, text)| std::fs::write(path, text))?;
        Kubeconfig::read(&paths)
    }

    #[test]
    fn files_are_merged_and_paths_are_relative_to_them() {
        let config = read(&[CLUSTER, r#"{"users": [{"name": "u", "user": {"tokenFile": "token"}}]}"#]).unwrap();
        assert_eq!((&*config.server, config.token.as_deref()), ("https://192.0.2.1:6443", Some("hunter2")));
        assert_eq!(config.authority.unwrap(), b"PEM");
    }

    #[test]
    fn no_complaint_quotes_a_secret() {
        for (user, complaint) in [
            ("{token: \"hunter2\\r\\nHost: x\"}", "control character"),
            ("{token: [hunter2}", "not YAML"),
            ("{client-key-data: hunter2!}", "not base64"),
            ("{client-key: hunter2}", "cannot read its client-key"),
            ("{exec: {command: hunter2}}", "runs none"),
        ] {
            let error = read(&[CLUSTER, &format!("users: [{{name: u, user: {user}}}]")]).err().unwrap();
            assert!(format!("{error:#}").contains(complaint) && !format!("{error:#}").contains("hunter2"), "{error}");
        }
        assert!(read(&["just words"]).err().unwrap().to_string().contains("no current context"));
    }
}
