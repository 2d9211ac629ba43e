//! The benchmarks that run rebootd's own code for many hosts. `make bench` starts this program in the lab.

#![recursion_limit = "256"]

mod fleet;
mod hosts;
mod kubernetes;
mod overload;
mod planning;
mod queue;

use std::time::Duration;

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let number = |text: &str| text.parse().unwrap();
    let seconds = |text: &str| Duration::from_secs(text.parse().unwrap());
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["queue", endpoint, hosts, racks] => {
            block_on(queue::run(endpoint, number(hosts), number(racks)));
        }
        ["kubernetes", folder, hosts, settle] => {
            block_on(kubernetes::run(
                folder.as_ref(),
                number(hosts),
                seconds(settle),
            ));
        }
        [kind @ ("closed-gate" | "canary"), folder, hosts, settle] => {
            block_on(kubernetes::wait_at_a_gate(
                folder.as_ref(),
                number(hosts),
                seconds(settle),
                kind == "canary",
            ));
        }
        ["overload", folder, hosts, _] => block_on(overload::run(folder.as_ref(), number(hosts))),
        ["records", config, hosts] => {
            block_on(fleet::write_records(config.as_ref(), number(hosts)));
        }
        ["year", config, hosts] => block_on(fleet::write_year(config.as_ref(), number(hosts))),
        ["request", config, hosts] => {
            block_on(fleet::await_request(config.as_ref(), number(hosts)));
        }
        ["settings", config, hosts] => {
            block_on(fleet::await_settings(config.as_ref(), number(hosts)));
        }
        ["planning", folder] => planning::run(folder.as_ref()),
        _ => panic!(
            "usage: rebootd-bench queue ENDPOINT HOSTS RACKS | \
             {{kubernetes,closed-gate,canary,overload}} FOLDER HOSTS SECONDS | \
             {{records,year,request,settings}} CONFIG HOSTS | planning FOLDER"
        ),
    }
}

/// On one thread, as in the daemon.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    tokio::task::LocalSet::new().block_on(&runtime.enable_all().build().unwrap(), work)
}
