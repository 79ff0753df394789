workspace(name = "weft")

load("//third_party:open_mpi.bzl", "open_mpi")
load("//third_party:repositories.bzl", "pinned_clang", "pinned_packages")

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

pinned_packages(name = "pinned")

pinned_clang(name = "clang")

open_mpi(name = "open_mpi")

register_toolchains("@pinned//:toolchain")
