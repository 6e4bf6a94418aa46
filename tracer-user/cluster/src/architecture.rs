//! The processors that lasthop is built for, and what Kubernetes and the packages call them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    /// The system and the architecture, as a Node's status has them.
    pub fn platform(self) -> &'static str {
        match self {
            Self::X86_64 => "linux/amd64",
            Self::Arm64 => "linux/arm64",
        }
    }

    /// The name of the static lasthop in an archive of the plugin.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::X86_64 => "lasthop-x86_64-linux",
            Self::Arm64 => "lasthop-aarch64-linux",
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::Arm64 => "arm64",
        })
    }
}
