"""The commands. Each module has a `main(argv)`, and defines its flags only when that runs."""
