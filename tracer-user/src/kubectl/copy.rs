//! Copies a file into a running pod, with what tools its image has.

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::api::PATIENCE;
use crate::manifest::FOLDER;
use crate::payload::Part;
use crate::remote::{BROKE, CHUNK, STALL, Shell, Streams, exit_code, lines};

/// Takes the file `$0`, as `$1` plain bytes or `$2` gzipped ones: before Kubernetes 1.30, the input cannot be closed
/// alone. It first tries its tools, whose errors would be lost in a stream that is being written to. Then it prints a
/// letter for the form that it takes, and at the end another.
const RECEIVE: &str = r#"set -e; : >"$0"; chmod +x "$0"; head -c 1 "$0"
if command -v gzip >/dev/null; then printf z; head -c "$2" | gzip -d >"$0"; else printf p; head -c "$1" >"$0"; fi
printf ."#;

fn command(folder: &str, part: &Part) -> Vec<String> {
    let lengths = [&part.plain, part.gzipped()].map(|bytes| bytes.len().to_string());
    ["sh", "-c", RECEIVE, &format!("{folder}/{}", part.name)].map(str::to_owned).into_iter().chain(lengths).collect()
}

fn form(part: &Part, letter: u8) -> &[u8] {
    if letter == b'z' { part.gzipped() } else { &part.plain }
}

pub async fn into(shell: &Shell, part: &Part) -> Result<()> {
    let mut process = shell.exec(command(FOLDER, part)).await?;
    let Streams { mut input, mut output, errors, status } = Streams::of(&mut process)?;
    let send = async {
        for chunk in form(part, timeout(STALL, output.read_u8()).await??).chunks(CHUNK) {
            timeout(STALL, input.write_all(chunk)).await??;
        }
        anyhow::Ok(timeout(STALL, output.read_u8()).await??)
    };
    let Err(error) = send.await else { return Ok(()) };
    if error.is::<Elapsed>() {
        bail!("copying lasthop stalled for {STALL:?}; {BROKE}");
    }
    let mut said = None;
    let end = async { tokio::join!(status, lines(errors, |line| said = Some(line.to_owned()))).0 };
    let failed = timeout(PATIENCE, end).await.ok().flatten().filter(|end| exit_code(end) != Some(0));
    let failed = failed.with_context(|| format!("the stream broke while lasthop was copied; {BROKE}"))?;
    let why = said.or(failed.message).unwrap_or_default();
    bail!("cannot copy lasthop into the pod: {why}; give --image one that has sh, head and chmod");
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};
    use std::{env, fs};

    use super::*;

    #[test]
    fn an_image_may_lack_gzip() {
        let part = Part::new("copied", (0..=255).collect());
        for (tools, expected) in [(&["sh", "head", "chmod"][..], b"p"), (&["sh", "head", "chmod", "gzip"], b"z")] {
            let (image, path) = (tempfile::tempdir().unwrap(), env::var_os("PATH").unwrap());
            for tool in tools {
                let found = env::split_paths(&path).map(|folder| folder.join(tool)).find(|file| file.is_file());
                std::os::unix::fs::symlink(found.unwrap(), image.path().join(tool)).unwrap();
            }
            let words = command(image.path().to_str().unwrap(), &part);
            let mut shell = Command::new(&words[0]);
            shell.args(&words[1..]).env("PATH", image.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
            let (mut shell, mut letter) = (shell.spawn().unwrap(), [0]);
            let (mut input, mut output) = (shell.stdin.take().unwrap(), shell.stdout.take().unwrap());
            output.read_exact(&mut letter).unwrap();
            assert_eq!(&letter, expected);
            input.write_all(form(&part, letter[0])).unwrap();
            assert!(shell.wait().unwrap().success());
            assert_eq!(fs::read(image.path().join("copied")).unwrap(), part.plain);
        }
    }
}
