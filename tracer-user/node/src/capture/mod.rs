//! Attaches the probes, and turns what they report into records.
//!
//! Start reading at [`Capture`], in `live.rs`. A module imports only from the rows below its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `checkup` | What `doctor` reports: the survey, and a test of the probes on known packets |
//! | `survey` | Which probes attach on this node |
//! | `tripwire` | The capture of `top`, whose full probes come and go |
//! | `live` | Starting a capture, and reading its ring buffer |
//! | `attach` | Attaching what this kernel offers |
//! | `annotate` | From events to records |
//! | `activity`, `payload` | What serving processes did; requests and answers in packets' data |
//! | `rule_hops`, `boundary`, `history`, `programs` | Matched rules; nodes that share a kernel; `--losses`; loading |
//! | `nft_trace`, `legacy`, `event`, `object` | The two sources of rule matches; raw events; the compiled probes |
//! | `trace_table`, `walk`, `headers`, `table`, and the rest | Our nftables tables; chains; headers; attach points |

mod activity;
mod annotate;
mod attach;
mod boundary;
mod checkup;
mod clock;
mod datagrams;
mod descriptors;
mod event;
mod headers;
mod history;
mod legacy;
mod live;
mod lru_maps;
mod neighbour_frames;
mod nft_batch;
mod nft_trace;
mod object;
mod options;
mod payload;
mod privileges;
mod programs;
mod queue;
mod rule_hops;
mod survey;
mod table;
mod trace_table;
mod traced_packet;
mod tripwire;
mod waiting_walks;
mod walk;

pub(crate) use self::activity::{Activity, Task};
pub(crate) use self::annotate::Trip;
pub use self::checkup::{Checked, Checkup, Finding, checkup};
pub use self::live::Capture;
pub use self::options::{Detail, Options};
pub(crate) use self::payload::Mark;
pub use self::payload::Payloads;
pub use self::privileges::check_privileges;
pub use self::programs::Adopter;
pub use self::survey::{Survey, survey};
