//! `locksmithctl help`.

use std::process::ExitCode;

use crate::config::locksmith::flags::{self, SETTINGS};
use crate::sys::console::{print_line, print_verbatim};

pub const NAME: &str = "locksmithctl";

/// Name, arguments and summary.
const COMMANDS: [(&str, &str, &str); 7] = [
    ("help", "[COMMAND]", "List the commands, or describe one."),
    (
        "lock",
        "[MACHINE-ID]",
        "Take a slot for this host, or for another.",
    ),
    (
        "reboot",
        "",
        "Take a slot if one is free, and reboot at once. `rebootd reboot` also queues and drains.",
    ),
    (
        "send-need-reboot",
        "",
        "Send update_engine's signal that a reboot is needed.",
    ),
    (
        "set-max",
        "N",
        "Set how many hosts may hold a slot at once. Present holders keep theirs.",
    ),
    (
        "status",
        "",
        "Show the free slots, the limit and the holders.",
    ),
    (
        "unlock",
        "[MACHINE-ID]",
        "Free the slot of this host, or of another.",
    ),
];

pub fn is_command(word: &str) -> bool {
    COMMANDS.iter().any(|(name, ..)| *name == word)
}

pub fn show(command: Option<&String>) -> ExitCode {
    let Some(command) = command else {
        print_verbatim(&overview());
        return ExitCode::SUCCESS;
    };
    let Some((name, arguments, summary)) = COMMANDS.iter().find(|(name, ..)| name == command)
    else {
        print_line(&format!("Unrecognized command: {command}"));
        return ExitCode::FAILURE;
    };
    print_verbatim(&format!(
        "NAME:\n\t{name} - {summary}\n\nUSAGE:\n\t{NAME} [global options] {name} {arguments}"
    ));
    ExitCode::SUCCESS
}

fn overview() -> String {
    let commands: String = COMMANDS
        .iter()
        .map(|(name, _, summary)| format!("\n\t{name:<18}{summary}"))
        .collect();
    let option = |(flag, key): &(&str, &str)| {
        format!(
            "\n\t--{flag:<16}As {key}. Also {}.",
            flags::variable(NAME, flag)
        )
    };
    let options: String = SETTINGS.iter().map(option).collect();
    format!(
        "NAME:\n\t{NAME} - locksmith's command line, on rebootd.\n\nUSAGE:\n\t{NAME} [global \
         options] <command> [arguments]\n\nCOMMANDS:{commands}\n\nGLOBAL OPTIONS:{options}\n\
         \t--debug           Accepted and ignored.\n\t--version         Print the version."
    )
}
