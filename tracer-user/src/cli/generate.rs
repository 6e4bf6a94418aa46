//! `lasthop generate`

use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

use super::output;

/// Print the manual page, or completions for a shell
#[derive(clap::Args, Debug)]
pub struct Args {
    pub what: What,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum What {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub fn run(args: Args, name: &'static str, program: &Command) -> Result<ExitCode> {
    // clap's generators would offer the hidden commands too.
    let shown = program.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut program = Command::new(name)
        .version(super::VERSION)
        .about(program.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .args(program.get_arguments())
        .subcommands(shown);
    let mut text = Vec::new();
    match args.what {
        What::Man => manual(program, &mut text)?,
        What::Bash => text = bash(program, name).into(),
        What::Zsh => clap_complete::generate(Shell::Zsh, &mut program, name, &mut text),
        What::Fish => clap_complete::generate(Shell::Fish, &mut program, name, &mut text),
    }
    output::print(&String::from_utf8_lossy(&text))?;
    Ok(ExitCode::SUCCESS)
}

/// clap_complete mangles a name with a hyphen in two different ways, so it is given one without.
fn bash(mut program: Command, name: &str) -> String {
    let (plain, mut script) = (name.replace('-', "_"), Vec::new());
    clap_complete::generate(Shell::Bash, &mut program, &plain, &mut script);
    String::from_utf8_lossy(&script).replace(&format!(" {plain}\n"), &format!(" {name}\n"))
}

/// One page, with a section for each command.
fn manual(mut program: Command, page: &mut Vec<u8>) -> Result<()> {
    program.build();
    let whole = Man::new(program.clone());
    whole.render_title(page)?;
    whole.render_name_section(page)?;
    for command in program.get_subcommands() {
        let (part, mut text) = (Man::new(command.clone()), Vec::new());
        part.render_synopsis_section(&mut text)?;
        part.render_description_section(&mut text)?;
        part.render_options_section(&mut text)?;
        let examples = command.get_after_help().map(|examples| examples.to_string().replace('-', "\\-"));
        let examples = examples.map(|examples| format!(".PP\n.nf\n{examples}\n.fi\n")).unwrap_or_default();
        let text = String::from_utf8_lossy(&text).replace(".SH ", ".SS ");
        page.extend(format!(".SH {}\n{text}{examples}", command.get_name().to_uppercase()).bytes());
    }
    Ok(whole.render_version_section(page)?)
}
