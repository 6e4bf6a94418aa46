//! The programs whose command lines are partly kept, and what their options take.
//!
//! An option that is not listed is masked, together with the word after it. So a list need not be complete, but an
//! option must never be listed as taking less than it does.

/// What an option's value is.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    Number,
    /// A host or a URL.
    Host,
    /// Anything else. It is always masked.
    Secret,
}

/// What the words that are not options are.
#[derive(Clone, Copy)]
pub enum Operands {
    Masked,
    /// Hosts or URLs.
    Hosts,
    HostAndPort,
    /// The first may be a URL, and otherwise something that is masked.
    Url,
    /// The first is a shell script.
    Script,
    /// Another command, after this many operands of the program's own.
    Command {
        after: usize,
    },
    /// Only the subcommand `exec` is kept, which runs a command in a container.
    Exec,
}

/// Each list has spaces between its words.
pub struct Program {
    names: &'static str,
    switches: &'static str,
    numbers: &'static str,
    hosts: &'static str,
    secrets: &'static str,
    pub operands: Operands,
}

const PLAIN: Program =
    Program { names: "", switches: "", numbers: "", hosts: "", secrets: "", operands: Operands::Masked };
const WRAPPER: Program = Program { switches: "--", operands: Operands::Command { after: 0 }, ..PLAIN };

const PROGRAMS: &[Program] = &[
    Program {
        names: "curl",
        switches: "-4 -6 -I -L -N -S -f -g -i -k -q -s -v --compressed --fail --globoff --head --http1.0 --http1.1 \
            --http2 --http2-prior-knowledge --http3 --include --insecure --ipv4 --ipv6 --location --show-error \
            --silent --tcp-fastopen --verbose",
        numbers: "-m --connect-timeout --local-port --max-time --retry",
        hosts: "-x --proxy --url",
        secrets: "-A -E -F -H -T -U -X -b -d -e -o -u -w --cacert --cert --cookie --data --data-binary --data-raw \
            --header --interface --json --key --noproxy --oauth2-bearer --output --proxy-user --request --resolve \
            --user --write-out",
        operands: Operands::Hosts,
    },
    Program {
        names: "wget",
        switches: "-4 -6 -S -nv -q -v --no-check-certificate --quiet --server-response --spider",
        numbers: "-T -t --timeout --tries",
        secrets: "-O -U --header --http-password --http-user --password --post-data --user",
        operands: Operands::Hosts,
        ..PLAIN
    },
    Program {
        names: "grpcurl",
        switches: "-insecure -plaintext -v",
        numbers: "-connect-timeout -max-time",
        secrets: "-H -authority -d -reflect-header -rpc-header",
        operands: Operands::HostAndPort,
        ..PLAIN
    },
    Program {
        names: "psql pg_isready",
        switches: "-l -q -w",
        numbers: "-p --port",
        hosts: "-h --host",
        // `-W` only makes psql prompt, but people do write their password after it.
        secrets: "-U -W -c -d -f --command --dbname --username",
        operands: Operands::Url,
    },
    Program {
        names: "mysql mariadb mysqladmin",
        numbers: "-P --connect-timeout --port",
        hosts: "-h --host",
        secrets: "-D -e -p -u --database --execute --password --user",
        ..PLAIN
    },
    Program {
        names: "redis-cli valkey-cli",
        switches: "--tls",
        numbers: "-n -p",
        hosts: "-h",
        secrets: "-a -u --pass --user",
        ..PLAIN
    },
    Program {
        names: "nc ncat netcat telnet",
        switches: "-4 -6 -N -n -u -v -z",
        numbers: "-p -q -w",
        hosts: "-s",
        operands: Operands::HostAndPort,
        ..PLAIN
    },
    Program {
        names: "ping ping6",
        switches: "-4 -6 -n -q",
        numbers: "-W -c -i -s -t -w",
        secrets: "-I -M -p",
        operands: Operands::Hosts,
        ..PLAIN
    },
    Program {
        names: "dig host nslookup tracepath traceroute",
        switches: "-4 -6",
        numbers: "-p",
        operands: Operands::Hosts,
        ..PLAIN
    },
    Program {
        names: "sh ash bash dash zsh",
        switches: "-c -e -l -u -x",
        secrets: "-o",
        operands: Operands::Script,
        ..PLAIN
    },
    Program { names: "env", switches: "-- -i", secrets: "-u", ..WRAPPER },
    Program { names: "sudo", switches: "-- -E -H -n", secrets: "-g -u", ..WRAPPER },
    Program { names: "nice", numbers: "-n", ..WRAPPER },
    Program { names: "nsenter", switches: "-- -a -m -n", numbers: "-t --target", ..WRAPPER },
    Program { names: "busybox exec k3s microk8s nohup setsid time", ..WRAPPER },
    Program { names: "timeout", numbers: "-k", secrets: "-s", operands: Operands::Command { after: 1 }, ..WRAPPER },
    // `ip netns exec NAME COMMAND`
    Program { names: "ip", operands: Operands::Command { after: 3 }, ..WRAPPER },
    Program { names: "crictl ctr docker kubectl nerdctl oc", operands: Operands::Exec, ..PLAIN },
    Program {
        names: "cat cd echo getent git grep head iperf3 java node openssl printf python python3 sleep socat ssh",
        ..PLAIN
    },
];

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

pub fn find(name: &str) -> Option<&'static Program> {
    PROGRAMS.iter().find(|program| lists(program.names, name))
}

impl Program {
    pub fn option(&self, name: &str) -> Option<Takes> {
        let all = [
            (self.switches, Takes::Nothing),
            (self.numbers, Takes::Number),
            (self.hosts, Takes::Host),
            (self.secrets, Takes::Secret),
        ];
        all.into_iter().find(|(list, _)| lists(list, name)).map(|(_, takes)| takes)
    }

    /// Splits `--name=value`, or a run of short options such as `-sSm5`, before the value. The value may be empty.
    pub fn option_with_value<'a>(&self, word: &'a str) -> Option<(&'a str, Takes, &'a str)> {
        if let Some((name, value)) = word.split_once('=')
            && let Some(takes) = self.option(name)
        {
            return Some((&word[..=name.len()], takes, value));
        }
        for (at, letter) in word.char_indices().skip(1) {
            // A second dash would make `--`, which is no short option.
            let takes = self.option(&format!("-{letter}")).filter(|_| letter != '-')?;
            if takes != Takes::Nothing {
                return Some((&word[..=at], takes, &word[at + 1..]));
            }
        }
        Some((word, Takes::Nothing, ""))
    }
}
