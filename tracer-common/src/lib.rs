#![no_std]

pub mod filter;
