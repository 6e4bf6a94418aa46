//! `--verbose`: lasthop's and the probes' debug log, on standard error.

use std::io::Write;
use std::time::Instant;

use log::{LevelFilter, Log, Metadata, Record};

use lasthop_view::safe;

struct Logger(Instant);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.target().starts_with("aya")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let seconds = self.0.elapsed().as_secs_f64();
            for line in record.args().to_string().lines() {
                let _ = writeln!(std::io::stderr(), "[{seconds:7.3}] {}", safe::text(line));
            }
        }
    }

    fn flush(&self) {}
}

pub fn enable() {
    if log::set_boxed_logger(Box::new(Logger(Instant::now()))).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
