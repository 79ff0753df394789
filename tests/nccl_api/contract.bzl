"""Runs the one contract suite in many settings."""

# The simulated provider reaches no other process, and allocates for each operation.
_BEYOND_THE_SIMULATOR = [
    "Absence.*",
    "Allocation.*",
    "ManyComms.*",
    "ManyPeers.*",
    "Mismatch.*",
    "Ways/SenderLeaves.*",
]

def contract_test(name, protocol, env, available = True, simulated = False):
    # buildifier: disable=native-sh-test
    native.sh_test(
        name = name,
        srcs = [":contract"],
        args = ["--gtest_filter=-" + ":".join(_BEYOND_THE_SIMULATOR)] if simulated else [],
        data = [":contract"],
        env = env | {"WEFT_PROTOCOL": protocol},
        target_compatible_with = [] if available else ["//tools:unavailable"],
    )
