workspace(name = "weft")

load("//third_party:repositories.bzl", "lint_tools", "pinned_packages")

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

pinned_packages(name = "pinned")

lint_tools(name = "lint_tools")

register_toolchains("@pinned//:toolchain")
