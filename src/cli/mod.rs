//! The command line: parses the arguments, runs the command and prints its output.

mod args;
mod check;
mod error;
mod follow;
mod group;
mod history;
mod locksmithctl;
mod setup;
mod shutdown;
mod status;
mod style;
mod unlock;
mod workstation;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use self::args::{Arguments, Command, Scope};
use self::error::{Error, fail};
use self::group::GroupCommand;
use self::workstation::{PLUGIN_NAME, Settings};
use crate::daemon;
use crate::daemon::control::{self, Request, Response};
use crate::policy::lifecycle;
use crate::storage::shutdown::backstop;
use crate::sys::console::{print_error, print_line, print_verbatim};
use crate::{config, storage};

/// Runs the `rebootd` command with this process's arguments, or `locksmithctl` if it is called by
/// that name.
pub fn main() -> ExitCode {
    crate::sys::resolver::use_only_built_in_sources();
    if crate::telemetry::is_debugging() {
        crate::telemetry::start();
    }
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    else {
        print_error("rebootd: cannot start, as it has no memory or file descriptors left");
        return ExitCode::FAILURE;
    };
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let code = match words.next().unwrap_or_default().rsplit('/').next() {
        Some(locksmithctl::NAME) => runtime.block_on(locksmithctl::run(words.collect())),
        Some(locksmithctl::DAEMON_NAME) => locksmithctl::decline_to_be_the_daemon(),
        name => runtime
            .block_on(dispatch(Arguments::parse(), name == Some(PLUGIN_NAME)))
            .map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS),
    };
    runtime.block_on(crate::sys::blocking::await_cleanups());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    code
}

async fn dispatch(arguments: Arguments, is_plugin: bool) -> Result<(), Error> {
    let file = arguments.config.as_deref();
    let settings = Settings {
        file,
        connection: &arguments.connection,
        is_plugin,
    };
    if settings.is_workstation() && !arguments.command.works_from_a_workstation() {
        return Err(Error::Usage(
            "that command concerns the machine that it runs on, so run it on the host, as `rebootd` \
             and with no flag that names a lock",
        ));
    }
    let load = |scope: Scope| {
        let mut config = settings.load()?;
        if let Some(name) = scope
            .group
            .filter(|name| config.lock.group.as_deref() != Some(name))
        {
            // "default" is what status calls locksmith's unnamed group too.
            config.lock.group = (name != "default").then(|| name.into());
        }
        Ok::<_, Error>(config)
    };
    let group = |scope| load(scope).map(GroupCommand::new);
    match arguments.command {
        Command::Run => Ok(daemon::run(file).await?),
        Command::Config {
            from_kured: Some(manifest),
            ..
        } => setup::translate_kured(&manifest),
        Command::Config { root, .. } => {
            print_verbatim(
                &config::load_with_origins(root.as_deref().unwrap_or(Path::new("/")), file)?
                    .render(),
            );
            Ok(())
        }
        Command::Status {
            json,
            all,
            watch: true,
            scope,
        } => status::watch(&load(scope)?, all, json).await,
        Command::Status {
            json, all, scope, ..
        } => status::show(&load(scope)?, all, json).await,
        Command::Check { json } => check::show(&config::load(file)?, json).await,
        Command::History { json } => history::show(json),
        Command::Reboot {
            now,
            skip_gate,
            wait,
        } => {
            let skip_gates = skip_gate
                .into_iter()
                .map(Into::into)
                .chain(now.then(|| crate::gates::window::NAME.into()))
                .collect();
            let request = command_daemon(lifecycle::Command::Reboot { skip_gates });
            if wait {
                follow::follow(config::load(file).ok().as_ref(), request).await
            } else {
                request.await
            }
        }
        Command::Install(placement) => setup::install(&placement, file).await,
        Command::Uninstall { placement, force } => setup::uninstall(&placement, force).await,
        Command::Provision { format, source } => setup::provision(format, &source, &settings),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "rebootd", &mut script);
            print_verbatim(String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
        Command::Cancel { force: false } => command_daemon(lifecycle::Command::Cancel).await,
        Command::Cancel { force: true } => command_daemon(lifecycle::Command::ForceCancel).await,
        Command::Pause { reason, all, scope } => group(scope)?.pause(reason, all).await,
        Command::Resume { all, scope } => group(scope)?.resume(all).await,
        Command::SetMax { max, scope } => group(scope)?.set_max(max.0).await,
        Command::Unlock { host, force, scope } => group(scope)?.unlock(&host, force).await,
        Command::Shutdown { dry_run: true, .. } => Ok(shutdown::print_plan()?),
        Command::Shutdown { prepare: true, .. } => Ok(crate::storage::shutdown::prepare().await?),
        Command::Shutdown { .. } => Ok(crate::storage::shutdown::run(file).await?),
        Command::ShutdownAction { action } => Ok(storage::perform_encoded(&action)?),
        Command::ShutdownBackstop {
            seconds,
            awaits,
            power_off,
        } => Ok(backstop::stand_by(Duration::from_secs(seconds), &awaits, power_off).await?),
    }
}

async fn command_daemon(command: lifecycle::Command) -> Result<(), Error> {
    let refusal = match control::ask(&Request::Command(command)).await {
        Ok(Some(Response::Done(done))) => {
            print_line(&done);
            return Ok(());
        }
        Ok(Some(Response::Refused(why))) => why,
        Ok(Some(Response::Status { .. })) => "the daemon answered another question".to_owned(),
        Ok(None) => "the daemon is not running; see `systemctl status rebootd`".to_owned(),
        Err(error) => format!("the daemon did not answer: {error}"),
    };
    Err(Error::Refused(refusal))
}
