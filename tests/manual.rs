//! The man pages, the completions and the provisioning examples, against the binary, and the
//! manual's links and commands.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

fn output(name: &str, arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_rebootd"))
        .arg0(name)
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn flags(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words
        .filter(|word| word.starts_with("--") && !["--help", "--config"].contains(word))
        .map(str::to_owned)
        .collect()
}

/// The first word of each line from `heading` to the next blank one.
fn listed(help: &str, heading: &str) -> Vec<String> {
    let lines = help
        .lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.is_empty());
    lines
        .map(|line| line.split_whitespace().next().unwrap().to_owned())
        .collect()
}

/// The tag of each item in a section.
fn tags(page: &str, section: &str) -> Vec<String> {
    let section = page
        .split("\n.SH ")
        .find(|part| part.starts_with(section))
        .unwrap()
        .replace("\\-", "-");
    section
        .split("\n.TP\n")
        .skip(1)
        .map(|item| item.lines().next().unwrap().to_owned())
        .collect()
}

fn commands() -> BTreeSet<String> {
    listed(&output("rebootd", &["--help"]), "Commands:")
        .into_iter()
        .filter(|name| name != "help")
        .collect()
}

#[test]
fn locksmithctl_1_has_each_command_and_flag() {
    let page = include_str!("../man/locksmithctl.1");
    let help = output("locksmithctl", &["help"]);
    let names: Vec<_> = tags(page, "COMMANDS")
        .iter()
        .map(|tag| tag.split(' ').next().unwrap().to_owned())
        .collect();
    assert_eq!(names, listed(&help, "COMMANDS:"));
    assert_eq!(flags(&tags(page, "OPTIONS").join(" ")), flags(&help));
}

/// It is made from `docs/configuration.md`, so this checks that page too.
#[test]
fn rebootd_toml_5_has_each_key_and_no_other() {
    let mut keys = BTreeSet::new();
    let mut section = String::new();
    let printed = output(
        "rebootd",
        &["config", "--root", env!("CARGO_TARGET_TMPDIR")],
    );
    for line in printed
        .lines()
        .skip_while(|line| line.starts_with('#'))
        .filter(|line| !line.is_empty())
    {
        match line.strip_prefix('[') {
            Some(heading) => section = heading.replace(']', "."),
            None => drop(keys.insert(format!(
                "{section}{}",
                line.trim_start_matches("# ").split(' ').next().unwrap()
            ))),
        }
    }
    let tags = tags(include_str!("../man/rebootd.toml.5"), "KEYS");
    let names = tags
        .iter()
        .flat_map(|tag| tag.split(" (default").next().unwrap().split("\\fB").skip(1));
    assert_eq!(
        names
            .map(|name| name.split('\\').next().unwrap().to_owned())
            .collect::<BTreeSet<_>>(),
        keys
    );
}

#[test]
fn bash_completes_each_command() {
    let complete = "COMP_WORDS=(rebootd ''); COMP_CWORD=1; _rebootd rebootd '' rebootd; echo \"${COMPREPLY[@]}\"";
    let script = format!(
        "source <({} completions bash); {complete}",
        env!("CARGO_BIN_EXE_rebootd")
    );
    let offered = String::from_utf8(
        Command::new("bash")
            .args(["-c", &script])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    assert!(
        commands().is_subset(&offered.split_whitespace().map(str::to_owned).collect()),
        "{offered}"
    );
    for shell in &["zsh", "fish"] {
        assert!(output("rebootd", &["completions", shell]).contains("skip-gate"));
    }
}

#[test]
fn the_provisioning_examples_are_what_the_binary_prints() {
    for (format, example) in [
        ("butane", include_str!("../conf/flatcar.bu")),
        ("ignition", include_str!("../conf/flatcar.ign")),
    ] {
        let url = "--url=https://example.com/rebootd";
        let hash = "0".repeat(128);
        let arguments = [
            "provision",
            "--format",
            format,
            url,
            "--sha512",
            &hash,
            "--config=conf/minimal.toml",
        ];
        assert!(
            output("rebootd", &arguments) == example,
            "`make generated` brings the {format} example up to date"
        );
    }
}

fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let within = |path: PathBuf| {
        if path.is_dir() {
            markdown_files(&path)
        } else {
            vec![path]
        }
    };
    entries
        .flat_map(within)
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .collect()
}

#[test]
fn each_link_of_the_manual_leads_to_a_file_and_a_heading() {
    let has_heading = |file: &Path, wanted: &str| {
        let anchor = |line: &str| {
            let title = line
                .trim_start_matches('#')
                .trim()
                .to_lowercase()
                .replace(' ', "-");
            title.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
        };
        (fs::read_to_string(file).unwrap().lines())
            .any(|line| line.starts_with('#') && anchor(line) == wanted)
    };
    let mut broken = Vec::new();
    let others = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(PathBuf::from);
    for page in markdown_files(Path::new("docs")).into_iter().chain(others) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next());
        for link in links.filter(|it| !it.contains("://")) {
            let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if name.is_empty() {
                page.clone()
            } else {
                page.with_file_name(name)
            };
            if !file.exists() || !(anchor.is_empty() || has_heading(&file, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// Each test that follows a page fails if it leaves a block out.
#[test]
fn only_the_pages_that_the_lab_follows_have_commands() {
    let mut with_commands = BTreeSet::new();
    for page in markdown_files(Path::new("docs")) {
        let text = fs::read_to_string(&page).unwrap();
        assert!(!text.contains("```console"), "{}", page.display());
        if text.contains("```sh") {
            with_commands.insert(page.file_stem().unwrap().to_str().unwrap().to_owned());
        }
    }
    let followed = "fleet helm hooks how-to kured locksmith on-call patch-night security tutorial";
    assert_eq!(
        with_commands,
        followed.split(' ').map(str::to_owned).collect()
    );
}

/// The lab runs only the page's blocks. With no kubeconfig, these get as far as looking for it.
#[test]
fn each_command_in_the_text_for_on_call_works_from_a_workstation_or_says_otherwise() {
    let page = include_str!("../docs/on-call.md");
    let commands: Vec<_> = (page.split("`rebootd ").skip(1))
        .map(|rest| rest.split_once('`').unwrap())
        .filter(|(_, after)| !after.starts_with(" on the host"))
        .map(|(words, _)| words.replace("NAME", "a").replace("FILE", "/dev/null"))
        .collect();
    assert!(commands.len() > 10, "{commands:?}");
    for words in commands {
        let script = format!("\"$0\" --kubeconfig /no-kubeconfig {words}");
        let output = Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_rebootd")])
            .output()
            .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains("/no-kubeconfig"), "{words}: {error}");
    }
}

/// The alerts link to the installed page for on call, which links to the others.
#[test]
fn the_packages_install_each_page_of_the_manual() {
    let installed: BTreeSet<_> = (include_str!("../packaging/files").split_whitespace())
        .filter(|word| word.starts_with("docs/"))
        .map(PathBuf::from)
        .collect();
    let pages = markdown_files(Path::new("docs")).into_iter();
    assert_eq!(
        installed,
        pages
            .filter(|page| !page.starts_with("docs/contributing"))
            .collect()
    );
}
