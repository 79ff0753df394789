"""Runs the one contract suite in many settings."""

load("//tests:environment.bzl", "suite_test")

# The simulated provider reaches no other process, and allocates for each operation.
_BEYOND_THE_SIMULATOR = [
    "Absence.*",
    "Allocation.*",
    "ManyComms.*",
    "ManyPeers.*",
    "Mismatch.*",
    "Ways/SenderLeaves.*",
]

# A sanitizer sees only Weft's code, which differs little between the other settings.
_ALSO_SANITIZED = [
    "contract_rdma_cxi",
    "contract_rdma_tcp_2.6",
    "contract_sendrecv_shm_2.6",
    "contract_sendrecv_tcp_2.6",
]

def contract_test(name, protocol, env, available = True, simulated = False):
    never = ["//tools:unavailable"]
    suite_test(
        name = name,
        suite = ":contract",
        args = ["--gtest_filter=-" + ":".join(_BEYOND_THE_SIMULATOR)] if simulated else [],
        env = env | {"WEFT_PROTOCOL": protocol},
        target_compatible_with = select({
            "//tools:sanitizer": [] if name in _ALSO_SANITIZED else never,
            "//conditions:default": [] if available else never,
        }),
    )
