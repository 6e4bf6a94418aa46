//! The commands that need no root, on real recordings.

mod check;
mod diff;
mod drop_sites;
mod export;
mod fuzz;
mod ipvs;
mod join;
mod large_watch;
mod owners;
mod redact;
mod schema;
mod show;
mod snapshots;
mod support;
mod typed;
mod wireguard;
