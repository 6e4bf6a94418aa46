//! etcd and kube-apiserver on node-b, and kube-proxy on node-a.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::{SECRET, part};
use crate::lab::{Lab, Process};
use crate::tracer::file;

const NODE_B: &str = "192.0.2.2";

pub struct ControlPlane<'a> {
    lab: &'a Lab,
    address: &'a str,
    pub api: Process,
    _etcd: Process,
}

fn program(name: &str) -> Result<String> {
    Ok(shlex::try_quote(&part("LASTHOP_KUBERNETES", &format!("bin/{name}"))?)?.into_owned())
}

/// Writes a kubeconfig, whose user is given in YAML.
pub fn kubeconfig(name: &str, authority: &str, user: &str) -> Result<()> {
    kubeconfig_for(NODE_B, name, authority, user)
}

fn kubeconfig_for(address: &str, name: &str, authority: &str, user: &str) -> Result<()> {
    let text = format!(
        "current-context: lab\ncontexts: [{{name: lab, context: {{cluster: lab, user: lab}}}}]\n\
         clusters: [{{name: lab, cluster: {{server: 'https://{address}:6443', {authority}}}}}]\n\
         users: [{{name: lab, user: {{{user}}}}}]\n"
    );
    Ok(fs::write(file(name), text)?)
}

/// Issues the admin an X.509 version 1 certificate with an RSA key, as MicroK8s does. It leaves the kubeconfigs
/// `v1-files.conf`, `v1-data.conf` and, with a key that does not fit, `v1-unfit.conf`.
pub fn issue_version_1(lab: &Lab) -> Result<()> {
    // From 3.2 on, OpenSSL makes version 1 only if it is given a flag that earlier releases lack.
    let script = "openssl req -new -nodes -newkey rsa:2048 -subj /O=system:masters/CN=v1 -keyout v1.key -out v1.csr
        openssl req -x509v1 -in v1.csr -CA ca.crt -CAkey ca.key -config /dev/null -out v1.crt ||
            openssl x509 -req -in v1.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out v1.crt
        openssl x509 -in v1.crt -noout -text | grep 'Version: 1 '";
    lab.feed("node-b", "sh -e", script)?;
    let data = |name: &str| lab.run("node-b", &format!("base64 --wrap=0 {name}"));
    let inline = format!("client-certificate-data: {}, client-key-data: {}", data("v1.crt")?, data("v1.key")?);
    let authority = "certificate-authority: ca.crt";
    kubeconfig("v1-data.conf", authority, &inline)?;
    kubeconfig("v1-files.conf", authority, "client-certificate: v1.crt, client-key: v1.key")?;
    kubeconfig("v1-unfit.conf", authority, "client-certificate: v1.crt, client-key: admin.key")
}

impl<'a> ControlPlane<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        Self::start_at(lab, NODE_B)
    }

    /// `address` is one of node-b's. It leaves the kubeconfigs `token.conf` and `certificate.conf`.
    pub fn start_at(lab: &'a Lab, address: &'a str) -> Result<Self> {
        let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for (name, more) in [
            ("ca", String::new()),
            ("api", format!("{signed} -addext subjectAltName=IP:{address}")),
            ("admin", signed.to_owned()),
        ] {
            let new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
            lab.run(
                "node-b",
                &format!("{new} -subj /O=system:masters/CN={name} -keyout {name}.key -out {name}.crt {more}"),
            )?;
        }
        fs::write(file("tokens"), format!("{SECRET},admin,1,system:masters\n{SECRET}-guest,guest,2\n"))?;
        let authority = "certificate-authority: ca.crt";
        kubeconfig_for(address, "token.conf", authority, &format!("token: {SECRET}"))?;
        kubeconfig_for(address, "certificate.conf", authority, "client-certificate: admin.crt, client-key: admin.key")?;

        let etcd = format!(
            "{} --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
             --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380",
            program("etcd")?
        );
        let api = format!(
            "{} --etcd-servers http://127.0.0.1:2379 --bind-address {address} --advertise-address {address} \
             --tls-cert-file api.crt --tls-private-key-file api.key --client-ca-file ca.crt --token-auth-file tokens \
             --service-account-issuer lab --service-account-key-file api.crt --service-account-signing-key-file api.key \
             --kubelet-preferred-address-types InternalIP --allow-privileged \
             --service-cluster-ip-range 10.43.0.0/16 --authorization-mode RBAC --enable-priority-and-fairness=false",
            program("kube-apiserver")?
        );
        let mut plane = Self { lab, address, _etcd: lab.start("node-b", &etcd)?, api: lab.start("node-b", &api)? };
        let ready = format!("{} https://{address}:6443/readyz", curl());
        plane.api.until("the API server", |_| Ok(lab.run("node-b", &ready).is_ok()))?;
        plane.apply("/api/v1/namespaces/shop", json!({"apiVersion": "v1", "kind": "Namespace"}))?;
        let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]});
        plane.send(
            "-X POST -H 'Content-Type: application/json'",
            "/api/v1/nodes",
            &json!({"metadata": {"name": "node-a"}, "status": status}),
        )?;
        Ok(plane)
    }

    /// Makes or changes a Service in `shop`, with one port that leads to 8080 of its backend.
    pub fn service(&self, name: &str, address: &str, backend: &str) -> Result<()> {
        self.service_on(name, address, backend, ("TCP", 80))
    }

    pub fn service_on(&self, name: &str, address: &str, backend: &str, (protocol, port): (&str, u16)) -> Result<()> {
        let spec = json!({"clusterIP": address, "ports": [{"name": "http", "port": port, "protocol": protocol}]});
        let service = json!({"apiVersion": "v1", "kind": "Service", "spec": spec});
        self.apply(&format!("/api/v1/namespaces/shop/services/{name}"), service)?;
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"labels": {"kubernetes.io/service-name": name}},
            "ports": [{"name": "http", "port": 8080, "protocol": protocol}], "endpoints": [{"addresses": [backend]}],
        });
        self.apply(&format!("/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices/{name}"), slice)
    }

    /// Makes or changes a NetworkPolicy in `shop`.
    pub fn policy(&self, name: &str, spec: Value) -> Result<()> {
        let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": spec});
        self.apply(&format!("/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies/{name}"), policy)
    }

    /// Gives the user `guest` these RBAC rules, in place of any that it had.
    pub fn allow_guest(&self, rules: Value) -> Result<()> {
        const GROUP: &str = "rbac.authorization.k8s.io";
        let version = format!("{GROUP}/v1");
        let role = json!({"apiVersion": version, "kind": "ClusterRole", "rules": rules});
        self.apply(&format!("/apis/{version}/clusterroles/guest"), role)?;
        let binding = json!({
            "apiVersion": version, "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": "guest"},
            "subjects": [{"apiGroup": GROUP, "kind": "User", "name": "guest"}],
        });
        self.apply(&format!("/apis/{version}/clusterrolebindings/guest"), binding)
    }

    fn apply(&self, path: &str, mut object: Value) -> Result<()> {
        object["metadata"]["name"] = path.rsplit('/').next().into();
        let how = "-X PATCH -H 'Content-Type: application/apply-patch+yaml'";
        self.send(how, &format!("{path}?fieldManager=lab"), &object)
    }

    fn send(&self, how: &str, path: &str, object: &Value) -> Result<()> {
        let line = format!("{} {how} -d @- https://{}:6443{path}", curl(), self.address);
        self.lab.feed("node-b", &line, &object.to_string()).map(drop)
    }
}

/// It reads `token.conf`, and changes no setting of the whole kernel.
pub fn start_proxy(lab: &Lab, mode: &str) -> Result<Process> {
    let line = format!(
        "{} --kubeconfig token.conf --proxy-mode={mode} --hostname-override node-a --cluster-cidr 10.42.0.0/16 \
         --conntrack-max-per-core 0 --healthz-bind-address 127.0.0.1:10256 --oom-score-adj 0",
        program("kube-proxy")?
    );
    lab.start("node-a", &line)
}

fn curl() -> String {
    format!("curl -sS --fail-with-body --cacert ca.crt -H 'Authorization: Bearer {SECRET}'")
}
