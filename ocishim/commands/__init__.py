"""ocishim's own subcommands. Each module has a `main(args)` that returns the exit status."""
