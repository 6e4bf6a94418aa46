//! The programs, one file for each family. User space's attach table says where each one goes.

mod control;
mod devices;
mod frees;
mod functions;
mod hooks;
mod ipvs;
mod legacy;
mod multi;
mod nft;
mod processes;
mod stack;
mod stage_kprobe;
mod tripwire;
