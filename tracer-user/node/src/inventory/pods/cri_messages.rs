//! The messages of the Container Runtime Interface, with only the fields that lasthop uses.
//!
//! Their names and field numbers are those of the CRI's `api.proto`, version `runtime.v1`.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub struct ListPodSandboxRequest {
    #[prost(message, optional, tag = 1)]
    filter: Option<PodSandboxFilter>,
}

impl ListPodSandboxRequest {
    pub fn only_ready() -> Self {
        // The state that an empty `PodSandboxStateValue` holds is `SANDBOX_READY`.
        Self { filter: Some(PodSandboxFilter { state: Some(()) }) }
    }
}

#[derive(Message)]
struct PodSandboxFilter {
    #[prost(message, optional, tag = 2)]
    state: Option<()>,
}

#[derive(Message)]
pub struct ListPodSandboxResponse {
    #[prost(message, repeated, tag = 1)]
    pub items: Vec<PodSandbox>,
}

#[derive(Message)]
pub struct PodSandbox {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, required, tag = 2)]
    pub metadata: PodSandboxMetadata,
}

#[derive(Message)]
pub struct PodSandboxMetadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 3)]
    pub namespace: String,
}

#[derive(Message)]
pub struct ListContainersResponse {
    #[prost(message, repeated, tag = 1)]
    pub containers: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub pod_sandbox_id: String,
}

#[derive(Message)]
pub struct PodSandboxStatusRequest {
    #[prost(string, tag = 1)]
    pub pod_sandbox_id: String,
    #[prost(bool, tag = 2)]
    pub verbose: bool,
}

#[derive(Message)]
pub struct PodSandboxStatusResponse {
    #[prost(btree_map = "string, string", tag = 2)]
    pub info: BTreeMap<String, String>,
}
