workspace(name = "weft")

load("//third_party:repositories.bzl", "pinned_clang", "pinned_packages")

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

pinned_packages(name = "pinned")

pinned_clang(name = "clang")

register_toolchains("@pinned//:toolchain")
