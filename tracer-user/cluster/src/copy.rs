//! Copies a file into a running pod, with only the tools that its image has.

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::api::REQUEST_TIMEOUT;
use crate::manifest::FOLDER;
use crate::remote::{CHUNK, NODE_REMEDY, RunningPod, STALL_TIMEOUT, Streams, exit_code, lines};
use crate::upload::UploadFile;

/// The script that receives the file `$0`, as either `$1` plain bytes or `$2` gzipped ones. It needs the length because
/// before Kubernetes 1.30 a client cannot close standard input without closing the other streams.
///
/// It first runs each tool once, since an error that comes while the client is writing would be lost. Then it prints
/// `z` to ask for gzipped bytes or `p` for plain ones, and `.` once it has them all.
const RECEIVE: &str = r#"set -e; : >"$0"; chmod +x "$0"; head -c 1 "$0"
if command -v gzip >/dev/null; then printf z; head -c "$2" | gzip -d >"$0"; else printf p; head -c "$1" >"$0"; fi
printf ."#;

fn command(folder: &str, file: &UploadFile) -> Vec<String> {
    let lengths = [&file.plain, file.gzipped()].map(|bytes| bytes.len().to_string());
    ["sh", "-c", RECEIVE, &format!("{folder}/{}", file.name)].map(str::to_owned).into_iter().chain(lengths).collect()
}

fn bytes_asked_for(file: &UploadFile, letter: u8) -> &[u8] {
    if letter == b'z' { file.gzipped() } else { &file.plain }
}

pub async fn into(pod: &RunningPod, file: &UploadFile) -> Result<()> {
    let mut process = pod.exec(command(FOLDER, file)).await?;
    let Streams { mut input, mut output, errors, status } = Streams::of(&mut process)?;
    let send = async {
        for chunk in bytes_asked_for(file, timeout(STALL_TIMEOUT, output.read_u8()).await??).chunks(CHUNK) {
            timeout(STALL_TIMEOUT, input.write_all(chunk)).await??;
        }
        anyhow::Ok(timeout(STALL_TIMEOUT, output.read_u8()).await??)
    };
    let Err(error) = send.await else { return Ok(()) };
    if error.is::<Elapsed>() {
        bail!("copying lasthop stalled for {STALL_TIMEOUT:?}; {NODE_REMEDY}");
    }
    let mut last_line = None;
    let end = async { tokio::join!(status, lines(errors, |line| last_line = Some(line.to_owned()))).0 };
    let failed = timeout(REQUEST_TIMEOUT, end).await.ok().flatten().filter(|end| exit_code(end) != Some(0));
    let failed = failed.with_context(|| format!("the stream broke while lasthop was copied; {NODE_REMEDY}"))?;
    let why = last_line.or(failed.message).unwrap_or_default();
    bail!("cannot copy lasthop into the pod: {why}; give --image one that has sh, head and chmod");
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};
    use std::{env, fs};

    use super::*;

    #[test]
    fn an_image_may_lack_gzip() {
        let file = UploadFile::new("copied", (0..=255).collect());
        for (tools, expected) in [(&["sh", "head", "chmod"][..], b"p"), (&["sh", "head", "chmod", "gzip"], b"z")] {
            let (image, path) = (tempfile::tempdir().unwrap(), env::var_os("PATH").unwrap());
            for tool in tools {
                let found = env::split_paths(&path).map(|folder| folder.join(tool)).find(|path| path.is_file());
                std::os::unix::fs::symlink(found.unwrap(), image.path().join(tool)).unwrap();
            }
            let words = command(image.path().to_str().unwrap(), &file);
            let mut shell = Command::new(&words[0]);
            shell.args(&words[1..]).env("PATH", image.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
            let (mut shell, mut letter) = (shell.spawn().unwrap(), [0]);
            let (mut input, mut output) = (shell.stdin.take().unwrap(), shell.stdout.take().unwrap());
            output.read_exact(&mut letter).unwrap();
            assert_eq!(&letter, expected);
            input.write_all(bytes_asked_for(&file, letter[0])).unwrap();
            assert!(shell.wait().unwrap().success());
            assert_eq!(fs::read(image.path().join("copied")).unwrap(), file.plain);
        }
    }
}
