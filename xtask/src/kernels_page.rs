//! `cargo xtask kernels`: rewrites the table in `docs/kernels.md` from what each kernel's test saw.

use std::fs;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::kernel::Series;
use crate::suites::Suites;
use crate::tally::Tally;
use crate::{host, packages, tasks};

pub fn renew() -> Result<bool> {
    packages::install(packages::LAB)?;
    let rows = host::scratch()?;
    let mut tally = Tally::default();
    let mut table = String::new();
    for series in Series::value_variants().iter().copied().map(Some).chain([None]) {
        tally.suite(series.map_or("this kernel", Series::version), |tally| {
            let artifacts = tasks::build(series, &tasks::E2E)?;
            let suites = Suites { artifacts: &artifacts, fixtures: Some(rows.path()) };
            match series {
                Some(series) => suites.guests(tally, series, 1, &["kernels::"])?,
                None => suites.native(tally, artifacts.e2e()?, &["kernels::"])?,
            }
            table += &fs::read_to_string(rows.path().join("row"))?;
            Ok(fs::remove_file(rows.path().join("row"))?)
        });
    }
    let path = host::workspace().join("docs/kernels.md");
    let page = fs::read_to_string(&path)?;
    let (before, rest) = page.split_once("--|\n").context("docs/kernels.md has no table")?;
    let after: Vec<&str> = rest.lines().skip_while(|line| line.starts_with('|')).collect();
    fs::write(path, format!("{before}--|\n{table}{}\n", after.join("\n")))?;
    Ok(tally.conclude())
}
