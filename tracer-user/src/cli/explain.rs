//! `lasthop explain`

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::output;
use lasthop_analysis::diagnosis::{CAUSES, CHECKS};
use lasthop_view::style::{STRONG, paint};

/// Say what a cause means, how it is recognised, and the usual fix
#[derive(clap::Args, Debug)]
pub struct Args {
    /// As a verdict names it, such as stale-dnat; without one, all are listed
    pub cause: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(typed) = args.cause else {
        let width = CAUSES.iter().map(|id| id.len()).max().unwrap_or(0);
        let mut lines: Vec<String> =
            CHECKS.iter().map(|check| format!("{:width$}  {}\n", check.id, check.meaning)).collect();
        lines.sort_unstable();
        output::print(&lines.concat())?;
        return Ok(ExitCode::SUCCESS);
    };
    // A verdict prints its cause in brackets, and people paste those too.
    let id = typed.trim().trim_matches(['[', ']']).to_lowercase().replace('_', "-").replace("neighbor", "neighbour");
    let Some(check) = CHECKS.iter().find(|check| check.id == id) else {
        bail!("unknown cause `{typed}`; the causes are {}", CAUSES.join(", "));
    };
    let (title, meaning, recognised, fix) = (paint(STRONG, check.id), check.meaning, check.recognised, check.fix);
    output::print(&format!("{title}\n\nMeans       {meaning}\nKnown by    {recognised}\nUsual fix   {fix}\n"))?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: &str = "# Causes

```text
$ lasthop explain forwarding-off
forwarding-off

Means       The node does not route packets for others.
…
```

A verdict names a cause only with the evidence below. Any other loss still gets its place, the kernel's reason in plain
words, and the decisions that sent the packet there. Where several causes fit, the one that comes first here wins.

This page is made from `tracer-user/analysis/src/diagnosis/checks/` by `BLESS=1 cargo test causes`.
";

    #[test]
    fn the_page_of_causes_is_current() {
        let entry = |check: &lasthop_analysis::diagnosis::Check| {
            format!(
                "\n## {}\n\n{}\n\n- **Known by:** {}\n- **Usual fix:** {}\n",
                check.id, check.meaning, check.recognised, check.fix
            )
        };
        let page = INTRODUCTION.to_owned() + &CHECKS.iter().map(entry).collect::<String>();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/causes.md");
        if std::env::var_os("BLESS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "renew it with: BLESS=1 cargo test causes");
    }
}
