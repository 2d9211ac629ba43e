//! Runs the benchmarks of `benches/internal/`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use lab::{Etcd, Lab, built, run};

pub fn queue() {
    for hosts in ["5", "5000"] {
        let lab = Lab::start_on_disk();
        let mut etcd = Etcd::start(&lab, 1);
        let mut command = Command::new(built("rebootd-bench"));
        let mut child = command.args(["queue", &etcd.urls[0], hosts]).stdout(Stdio::piped()).spawn().unwrap();
        for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
            if line == "restart etcd" { etcd.restart(0) } else { println!("{line}") }
        }
        assert!(child.wait().unwrap().success());
    }
}

pub fn planning() {
    let lab = Lab::start();
    println!("{}", run(Command::new(built("rebootd-bench")).arg("planning").arg(lab.path("tree"))).ok());
}
