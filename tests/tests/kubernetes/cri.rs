//! A containerd on node-a, driven through CRI as the kubelet drives it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use serde_json::json;
use tests::lab::{FOLDER, Lab, Process};
use tests::tracer::file;

use crate::{SECRET, part};

const IMAGE: &str = "lab.test/busybox:1";

pub struct Runtime<'a> {
    lab: &'a Lab,
    pub daemon: Process,
}

/// A protobuf message's field of bytes.
fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&[number << 3 | 2], &varint(value.as_ref().len())[..], value.as_ref()].concat()
}

fn varint(number: usize) -> Vec<u8> {
    if number < 128 { vec![number as u8] } else { [vec![number as u8 | 128], varint(number >> 7)].concat() }
}

impl<'a> Runtime<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        // Nothing may stay in the machine's folders, nor in its cgroups, which a rootless runc can do without.
        let cover = "for folder in /var/lib /var/log; do mount -t tmpfs lab $folder; done
                     for folder in $(findmnt -lRno TARGET /sys/fs/cgroup); do mount -o remount,bind,ro $folder; done";
        lab.feed("node-a", "sh -e", cover)?;
        let runc = shlex::try_quote(&part("LASTHOP_RUNC", "usr/sbin/runc")?)?.into_owned();
        fs::write(file("runc"), format!("#!/bin/sh\nexec {runc} --rootless true \"$@\"\n"))?;
        fs::set_permissions(file("runc"), fs::Permissions::from_mode(0o755))?;

        let addresses = json!({"type": "host-local", "subnet": "10.42.7.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let plugins = json!([
            {"type": "bridge", "bridge": "pods0", "isGateway": true, "ipam": addresses},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]);
        fs::create_dir(file("cni"))?;
        fs::write(
            file("cni/lab.conflist"),
            json!({"cniVersion": "1.0.0", "name": "lab", "plugins": plugins}).to_string(),
        )?;
        let settings = format!(
            r#"version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            disable_apparmor = true
            disable_cgroup = true
            restrict_oom_score_adj = true
            cni = {{ bin_dir = {:?}, conf_dir = "{FOLDER}/cni" }}
            [plugins."io.containerd.grpc.v1.cri".containerd]
            snapshotter = "native"
            runtimes.runc = {{ runtime_type = "io.containerd.runc.v2", options = {{ BinaryName = "{FOLDER}/runc" }} }}"#,
            part("LASTHOP_KUBERNETES", "lib/cni")?
        );
        fs::write(file("containerd.toml"), settings)?;
        let programs = part("LASTHOP_CONTAINERD", "usr/bin")?;
        let mut command = Process::command(format!("{programs}/containerd"));
        command.args(["--config", "containerd.toml"]).env("PATH", format!("{programs}:/usr/sbin:/usr/bin:/sbin:/bin"));
        let mut runtime = Self { lab, daemon: lab.spawn("node-a", command, "")? };

        let image = format!(
            r#"mkdir -p root/bin; cp /bin/busybox root/bin; echo ok >root/index.html; tar -C root -cf layer.tar .
            printf '{{"os": "linux", "architecture": "amd64", "config": {{"Cmd": ["/bin/busybox", "sleep", "900"]}},
              "rootfs": {{"type": "layers", "diff_ids": ["sha256:%s"]}}}}' $(sha256sum <layer.tar | cut -c-64) >image.json
            echo '[{{"Config": "image.json", "RepoTags": ["{IMAGE}"], "Layers": ["layer.tar"]}}]' >manifest.json
            tar -cf image.tar manifest.json image.json layer.tar"#
        );
        lab.feed("node-a", "sh -e", &image)?;
        let ctr = shlex::try_quote(&format!("{programs}/ctr"))?.into_owned();
        runtime.daemon.until("containerd", |_| Ok(lab.run("node-a", &format!("{ctr} version")).is_ok()))?;
        lab.run("node-a", &format!("{ctr} -n k8s.io image import --snapshotter native image.tar"))?;
        let has_image =
            |_: &Process| Ok(call(lab, "ImageService/ListImages", &[]).is_ok_and(|all| all.contains(IMAGE)));
        runtime.daemon.until("the image", has_image)?;
        Ok(runtime)
    }

    /// Starts a pod that serves HTTP on 8080, and returns its container's id.
    pub fn pod(&self, namespace: &str, name: &str, host_port: Option<usize>) -> Result<String> {
        let metadata = [field(1, name), field(2, format!("{namespace}-{name}")), field(3, namespace)].concat();
        let mapping = |port| field(5, [vec![2 << 3], varint(8080), vec![3 << 3], varint(port)].concat());
        let dns = field(4, field(1, "10.43.0.53"));
        let pod = [field(1, metadata), field(2, name), dns, host_port.map(mapping).unwrap_or_default(), field(8, "")]
            .concat();
        let sandbox = self.create("RunPodSandbox", &field(1, &pod))?;

        let command = ["/bin/busybox", "httpd", "-f", "-p", "8080"].map(|word| field(3, word)).concat();
        let variables = [("KUBERNETES_SERVICE_HOST", "10.43.0.1"), ("PASSWORD", SECRET)];
        let variables = variables.map(|(name, value)| field(6, [field(1, name), field(2, value)].concat())).concat();
        let container = [field(1, field(1, "app")), field(2, field(1, IMAGE)), command, variables].concat();
        let id = self.create("CreateContainer", &[field(1, sandbox), field(2, container), field(3, pod)].concat())?;
        call(self.lab, "RuntimeService/StartContainer", &field(1, &id))?;
        Ok(id)
    }

    /// The answer ends with the new id.
    fn create(&self, method: &str, request: &[u8]) -> Result<String> {
        let answer = call(self.lab, &format!("RuntimeService/{method}"), request)?;
        Ok(answer.get(answer.len().saturating_sub(64)..).context("no id")?.to_owned())
    }
}

fn call(lab: &Lab, method: &str, request: &[u8]) -> Result<String> {
    fs::write(file("request"), [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat())?;
    let curl = "curl -sS --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock -D headers -o - \
                -H 'Content-Type: application/grpc' -H 'TE: trailers' --data-binary @request";
    let answer = lab.run("node-a", &format!("{curl} http://localhost/runtime.v1.{method}"))?;
    let headers = fs::read_to_string(file("headers"))?;
    anyhow::ensure!(headers.contains("grpc-status: 0"), "{method}: {headers}");
    Ok(answer)
}
