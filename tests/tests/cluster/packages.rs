//! What `cargo xtask dist` made. The nodes import its image, and every other test runs the Debian package's programs.

use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::Value;
use tests::kubernetes::cluster::{Cluster, VERSION};
use tests::kubernetes::part;
use tests::lab::Process;
use tests::tracer::file;

use crate::judge::has;

pub fn hold_what_they_should(cluster: &Cluster) -> Result<()> {
    let shell = |script: &str| {
        let line = format!("DIST={} sh -e", shlex::try_quote(&part("LASTHOP_DIST", ".")?)?);
        cluster.begin(&line, script)?.finish()?.success()
    };
    ensure!(shell(r#"cd "$DIST"; sha256sum --check SHA256SUMS"#)?.matches(": OK").count() == 6);
    has(&shell(r#"dpkg-deb --field "$DIST"/*.deb"#)?, &["Package: lasthop", "Architecture: amd64", VERSION])?;
    shell(
        r#"mkdir tarball; tar -C tarball --strip-components=1 -xf "$DIST"/lasthop-*.tar.gz; diff -r tarball installed/usr"#,
    )?;
    let rpm = shell(r#"rpm --dbpath "$PWD/rpms" --query --package --info --list "$DIST"/*.rpm"#)?;
    has(
        &rpm,
        &["Architecture: x86_64", VERSION, "/usr/bin/lasthop", "/usr/share/zsh/site-functions/_kubectl-lasthop"],
    )?;

    let krew: Value = serde_json::from_str(&fs::read_to_string(part("LASTHOP_DIST", "lasthop.yaml")?)?)?;
    let [uri, sum, bin] =
        ["uri", "sha256", "bin"].map(|key| krew["spec"]["platforms"][0][key].as_str().unwrap_or("none"));
    shell(&format!(
        r#"echo "{sum}  $DIST/{uri}" | sha256sum --check; mkdir krew; tar -C krew -xf "$DIST/{uri}"
        cmp krew/{bin} installed/usr/bin/kubectl-lasthop; cmp krew/lasthop-x86_64-linux installed/usr/bin/lasthop"#
    ))?;

    for (program, flag) in [("lasthop", "--ready-file"), ("kubectl-lasthop", "--max-pods")] {
        // Nothing that a dynamic program needs is in that folder.
        let version = shell(&format!("chroot installed /usr/bin/{program} --version"))?;
        has(&version, &[program, VERSION, &env::var("LASTHOP_COMMIT")?])?;
        let page = shell(&format!("zcat installed/usr/share/man/man1/{program}.1.gz | groff -man -Tascii -P-cbou"))?;
        has(&page, &["TRACE", "WATCH", flag, "Examples:"])?;
        ensure!(!page.contains("in-pod"), "the manual page has a hidden command");
        let complete = format!(
            r#". installed/usr/share/bash-completion/completions/{program}; set -- $(complete -p {program} | grep -o ' _[^ ]*')
            COMP_WORDS=({program} trace --); COMP_CWORD=2; $1 {program} -- trace; echo "${{COMPREPLY[@]}}""#
        );
        has(&cluster.begin("bash", &complete)?.finish()?.success()?, &[flag])?;
        for path in [format!("zsh/vendor-completions/_{program}"), format!("fish/vendor_completions.d/{program}.fish")]
        {
            has(&fs::read_to_string(file("installed/usr/share").join(path))?, &[&flag[2..]])?;
        }
    }
    Ok(())
}

pub fn trace_with_an_empty_path(cluster: &Cluster) -> Result<()> {
    let _rule = cluster.rule("node-a", "OUTPUT -p tcp --dport 9 -m comment --comment no-nine -j REJECT")?;
    let mut lasthop = Process::command(file("installed/usr/bin/lasthop"));
    lasthop.env("PATH", "").args(["trace", "192.0.2.2:9"]);
    has(&cluster.lab.spawn("node-a", lasthop, "")?.finish()?.expect_status(1)?, &["[rule-drop]", "no-nine"])
}
