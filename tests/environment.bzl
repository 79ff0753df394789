"""The environment in which tests load the plugin."""

def runtime_environment(provider, library):
    return {
        "FI_PROVIDER": provider,
        # Left alone, tcp would bind the machine's real interface.
        "FI_TCP_IFACE": "lo",
        # One test starts the plugin in the forked child of a threaded process.
        "TSAN_OPTIONS": "die_after_fork=0 halt_on_error=1",
        "WEFT_LIBFABRIC": library,
    }
