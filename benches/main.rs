//! The benchmarks that need rebootd's own code. `make bench` runs this program in the lab.

fn main() {
    rebootd::bench::main();
}
