//! What a user does, from the network between the nodes, with kubectl and the unpacked Debian package.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::part;
use crate::lab::{FOLDER, Finished, Process};
use crate::wait;

/// The SYN is repeated once in this time.
pub const TRACE_WEB: &str = "trace svc/shop/web --from shop/client --timeout 1.2s";
pub const DROP_WEB: &str = "FORWARD -p tcp --dport 8080 -m comment --comment no-web -j DROP";

pub fn environment() -> Result<[(&'static str, String); 3]> {
    let parts = part("LASTHOP_KUBERNETES", "bin")?;
    let path = format!("{FOLDER}/installed/usr/bin:{parts}:/usr/sbin:/usr/bin:/sbin:/bin");
    Ok([("PATH", path), ("HOME", FOLDER.into()), ("KUBECONFIG", format!("{FOLDER}/token.conf"))])
}

/// For a question that is asked over and over, and would else take the processor from what it waits for.
pub fn slowly<T>(ask: impl FnOnce() -> T) -> T {
    std::thread::sleep(std::time::Duration::from_millis(200));
    ask()
}

impl Cluster {
    pub fn begin(&self, line: &str, input: &str) -> Result<Process> {
        let mut command = Process::command("env");
        command.args(self.lab.words(line)?).envs(environment()?);
        self.lab.spawn("fabric", command, input)
    }

    pub fn run(&self, line: &str) -> Result<Finished> {
        self.begin(line, "")?.finish()
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.run(&format!("kubectl {arguments}"))?.success()
    }

    pub fn plugin(&self, arguments: &str) -> Result<Finished> {
        self.run(&format!("kubectl lasthop {arguments}"))
    }

    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        self.begin("kubectl apply --server-side --force-conflicts --validate=false -f -", &list)?
            .finish()?
            .success()
            .map(drop)
    }

    /// Waits until `kubectl get QUERY` prints these words.
    pub fn until(&self, query: &str, words: &str) -> Result<()> {
        let mut printed = String::new();
        let waited = wait::until(words, || {
            printed = slowly(|| self.kubectl(&format!("get {query}")))?;
            Ok(printed.contains(words))
        });
        waited.with_context(|| format!("kubectl get {query}: {printed}"))
    }

    /// Starts `kubectl lasthop watch` on both nodes, and returns once both listen.
    pub fn watch(&self, arguments: &str) -> Result<Process> {
        let mut watch = self.begin(&format!("kubectl lasthop watch --selector pool=real {arguments}"), "")?;
        watch.until("both nodes listen", |watch| Ok(watch.stderr()?.matches(": listening").count() == 2))?;
        Ok(watch)
    }
}
