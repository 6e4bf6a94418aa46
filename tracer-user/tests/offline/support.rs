use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use lasthop::model::{Answer, Header, Question, Record};
use lasthop::recording::{Reader, Writer};
use lasthop::report::{Analysis, Report, Verdict};

pub fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/recordings/{name}.hop"))
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

/// The files in this crate's `tests/recordings` and the workspace's `tests/fixtures`.
pub fn every_recording() -> Vec<PathBuf> {
    fn under(path: PathBuf) -> Vec<PathBuf> {
        match fs::read_dir(&path) {
            Ok(entries) => entries.flat_map(|entry| under(entry.unwrap().path())).collect(),
            Err(_) => [path].into_iter().filter(|path| path.extension() == Some("hop".as_ref())).collect(),
        }
    }
    let mut all = [under(recording("any").with_file_name("")), under(fixtures())].concat();
    all.sort();
    assert!(!all.is_empty());
    all
}

#[derive(Clone)]
pub struct Recording {
    pub header: Header,
    pub records: Vec<Record>,
}

impl Recording {
    pub fn read(path: &Path) -> Self {
        let reader = Reader::new(File::open(path).unwrap()).unwrap();
        Self { header: reader.header().clone(), records: reader.map(Result::unwrap).collect() }
    }

    pub fn write(&self, path: &Path) {
        let mut writer = Writer::new(File::create(path).unwrap(), &self.header).unwrap();
        self.records.iter().for_each(|record| writer.write(record).unwrap());
        writer.finish().unwrap();
    }

    pub fn report(&self) -> Report {
        let mut analysis = Analysis::new(self.header.clone());
        let flows = self.records.iter().filter_map(|record| analysis.feed(record.clone())).collect();
        analysis.finish(flows)
    }
}

#[derive(Debug, PartialEq)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub fn run(arguments: &[&dyn AsRef<OsStr>], input: &[u8]) -> Ran {
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_lasthop"));
    let output = command.args(arguments).env_remove("CLICOLOR_FORCE").write_stdin(input).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { status: output.status.code().unwrap(), out: text(&output.stdout), err: text(&output.stderr) }
}

macro_rules! cli {
    ($($argument:expr),*) => { $crate::support::run(&[$(&$argument),*], &[]) };
}
pub(crate) use cli;

/// The verdict on a fixture, after `change` has seen each of its recorded answers.
pub fn verdict_with(fixture: &str, mut change: impl FnMut(&Question, &mut Option<Answer>)) -> Verdict {
    let mut recording = Recording::read(&fixtures().join(fixture).with_extension("hop"));
    for record in &mut recording.records {
        if let Record::Fact(fact) = record {
            change(&fact.question, &mut fact.answer);
        }
    }
    recording.report().leading_flow().unwrap().verdict.clone()
}
