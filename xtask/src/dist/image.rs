//! An OCI image archive that holds only `lasthop` and its licences, for each architecture.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::files::DOC;
use super::{Profile, VERSION, sha256, tar};
use crate::arch::Arch;
use crate::host::Run;

/// `work` is a folder that does not exist yet.
pub fn write(roots: &[(Arch, PathBuf)], work: &Path, archive: &Path, profile: Profile) -> Result<()> {
    fs::create_dir_all(work.join("blobs/sha256"))?;
    let blob = |kind: &str, bytes: &[u8]| -> Result<Value> {
        let digest = sha256(bytes);
        fs::write(work.join("blobs/sha256").join(&digest), bytes)?;
        let kind = format!("application/vnd.oci.image.{kind}");
        Ok(json!({"mediaType": kind, "digest": format!("sha256:{digest}"), "size": bytes.len()}))
    };
    // No registry can be asked for this name, so nobody else's image can stand in for it.
    let name = format!("localhost/lasthop:{VERSION}");
    let path = |blob: &Value| format!("blobs/{}", blob["digest"].as_str().unwrap_or_default().replace(':', "/"));
    let (mut manifests, mut for_docker) = (Vec::new(), None);
    for (arch, root) in roots {
        let folders = ["--no-recursion", "usr", "usr/bin", "usr/share", "usr/share/doc", "--recursion"];
        tar(root, &work.join("layer")).args(["--exclude=docs"]).args(folders).args(["usr/bin/lasthop", DOC]).run()?;
        let unpacked = format!("sha256:{}", sha256(&fs::read(work.join("layer"))?));
        Command::new("gzip").arg(format!("-fn{}", profile.compression())).arg(work.join("layer")).run()?;
        let layer = blob("layer.v1.tar+gzip", &fs::read(work.join("layer.gz"))?)?;

        let config = json!({
            "os": "linux", "architecture": arch.debian(),
            "config": {"Entrypoint": ["/usr/bin/lasthop"], "Env": ["PATH=/usr/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [unpacked]},
        });
        let config = blob("config.v1+json", config.to_string().as_bytes())?;
        // `docker load` read only this list before Docker 25, and a name there stands for one architecture.
        for_docker.get_or_insert(json!([{"Config": path(&config), "RepoTags": [name], "Layers": [path(&layer)]}]));
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config, "layers": [layer],
        });
        let mut manifest = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["platform"] = json!({"os": "linux", "architecture": arch.debian()});
        manifests.push(manifest);
    }
    let index =
        json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": manifests});
    let mut index = blob("index.v1+json", index.to_string().as_bytes())?;
    index["annotations"] = json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});

    let lists = [
        ("manifest.json", for_docker.unwrap_or_default()),
        ("index.json", json!({"schemaVersion": 2, "manifests": [index]})),
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
    ];
    lists.iter().try_for_each(|(file, value)| fs::write(work.join(file), value.to_string()))?;
    tar(work, archive).args(lists.map(|list| list.0)).arg("blobs").run()
}
