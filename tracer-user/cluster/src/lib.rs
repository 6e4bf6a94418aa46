//! What `kubectl lasthop` does through the Kubernetes API: it runs lasthop on the nodes that a flow touches, and
//! fetches their recordings.
//!
//! Each node gets one privileged pod (`manifest`, `node_pods`). lasthop is copied into it (`upload`, `copy`) and
//! started through the API's `exec` (`remote`), whose standard output is the recording. Start reading at [`trace`],
//! [`sweep`], [`watch`] or [`top`].
//!
//! This crate must not know the command line, the terminal or signals, nor how a node is read or a report is shown.
//! Its caller passes plain settings, a [`Progress`] and an [`Interrupt`], and gets [`Collected`] recordings back. It
//! builds on any system.

#![forbid(unsafe_code)]

mod api;
mod architecture;
mod client_certificate;
mod collected;
mod copy;
pub mod daemon_set;
mod departure;
mod destination;
mod interrupt;
mod listeners;
mod manifest;
mod names;
mod node_pods;
mod nodes;
mod pod;
mod progress;
mod remote;
mod sample;
mod settings;
mod source;
pub mod sweep;
pub mod top;
pub mod trace;
mod upload;
pub mod watch;

pub use api::{Access, Cluster};
pub use collected::{Collected, NodeRecording};
pub use interrupt::Interrupt;
pub use manifest::ON_THE_POD_NETWORK;
pub use names::object_name;
pub use progress::Progress;
pub use settings::{PodSettings, ProbeSettings};
