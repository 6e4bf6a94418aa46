//! Compresses the probe objects, which makes lasthop a megabyte smaller.

use std::fs::File;
use std::path::PathBuf;
use std::{env, io};

use flate2::Compression;
use flate2::read::DeflateEncoder;

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    for name in ["probes.o", "direct.o"] {
        let object = format!("../probes/{name}");
        println!("cargo::rerun-if-changed={object}");
        let mut compressed = DeflateEncoder::new(File::open(object)?, Compression::default());
        io::copy(&mut compressed, &mut File::create(folder.join(format!("{name}.deflate")))?)?;
    }
    Ok(())
}
