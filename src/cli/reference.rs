//! Generates the commands of `man/rebootd.8` from the help texts.

use clap::{Arg, Command, CommandFactory};

use super::args::Arguments;
use crate::generated::assert_is_current;

fn usage_and_meaning(argument: &Arg) -> (String, String) {
    let flag = argument.get_long().map(|long| format!("--{long}"));
    let names = argument
        .get_value_names()
        .filter(|_| argument.get_action().takes_values());
    let words: Vec<_> = flag
        .into_iter()
        .chain(names.into_iter().flatten().map(ToString::to_string))
        .collect();
    let mut sentences = Vec::from_iter(argument.get_help().map(ToString::to_string));
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        let choices: Vec<_> = choices
            .iter()
            .map(|it| format!("`{}`", it.get_name()))
            .collect();
        sentences.extend((!choices.is_empty()).then(|| format!("One of {}", choices.join(", "))));
        let defaults = argument.get_default_values().iter();
        sentences.extend(defaults.map(|it| format!("The default is `{}`", it.display())));
    }
    (words.join(" "), sentences.join(". ") + ".")
}

/// Text that roff prints as it is, but for code spans, which become bold.
fn roff(text: &str) -> String {
    let escaped = text.replace('\\', "\\e").replace('-', "\\-");
    let spans = escaped.split('`').enumerate();
    let spans = spans.map(|(index, it)| {
        if index % 2 == 1 {
            format!("\\fB{it}\\fR")
        } else {
            it.to_owned()
        }
    });
    format!("\\&{}\n", spans.collect::<String>())
}

fn arguments_in_roff(command: &Command) -> String {
    let shown = command.get_arguments().filter(|it| !it.is_hide_set());
    let item = |(usage, meaning): (String, String)| {
        format!(".TP\n{}{}", roff(&format!("`{usage}`")), roff(&meaning))
    };
    shown.map(usage_and_meaning).map(item).collect()
}

fn commands_in_roff(path: &str, command: &Command) -> String {
    let section = |inner: &Command| {
        let path = format!("{path} {}", inner.get_name());
        let about = inner.get_about().unwrap().to_string();
        [
            format!(".SS {}", roff(&path)),
            roff(&format!("{}.", about.trim_end_matches('.'))),
            arguments_in_roff(inner),
            commands_in_roff(&path, inner),
        ]
        .concat()
    };
    command
        .get_subcommands()
        .filter(|it| !it.is_hide_set())
        .map(section)
        .collect()
}

#[test]
fn generated_man_page_is_current() {
    assert_is_current("man/rebootd.8", |page| {
        let (before, _) = page.split_once(".SH OPTIONS\n").unwrap();
        let (_, after) = page.split_once(".SH EXIT STATUS\n").unwrap();
        let command = Arguments::command();
        let (options, commands) = (
            arguments_in_roff(&command),
            commands_in_roff("rebootd", &command),
        );
        format!("{before}.SH OPTIONS\n{options}.SH COMMANDS\n{commands}.SH EXIT STATUS\n{after}")
    });
}
