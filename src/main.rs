fn main() -> std::process::ExitCode {
    rebootd::main()
}
