"""The subcommands of `rsc`. Each module has `main(argv)`."""
