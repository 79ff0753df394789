"""Runs a test on the software EFA device; see docs/software-efa.md."""

load("@libfabric_releases//:paths.bzl", "PREFIXES")
load("//tests:environment.bzl", "WITHOUT_SANITIZERS", "runtime_environment")

# For tests that open hundreds of endpoints on efa, each of which would touch 110 MB.
SMALL_EFA_ENDPOINTS = {
    "FI_EFA_RX_SIZE": "512",
    "FI_EFA_TX_SIZE": "512",
}

def soft_efa_test(name, program, release = "2.6", device = [], args = [], data = [], env = {}, **kwargs):
    """Runs a program under with-efa. It also fails if the device reports a mistake.

    Args:
      name: The test's.
      program: The label of a binary or a script.
      release: Of the libfabric that WEFT_LIBFABRIC names.
      device: The model and options for with-efa, such as ["efa1", "nics=2"].
      args: The program's.
      data: What else it needs.
      env: Added to the usual environment of a test.
      **kwargs: Any other attribute of a test.
    """

    # buildifier: disable=native-sh-test
    native.sh_test(
        name = name,
        srcs = ["//tests/soft_efa:run_test.sh"],
        args = device + ["--", "$(rootpath %s)" % program] + args,
        data = [program, "//tests/soft_efa"] + data,
        env = runtime_environment("efa", PREFIXES[release] + "/lib/libfabric.so.1") | env,
        # The library is preloaded into programs that have no sanitizer's runtime, such as bash.
        target_compatible_with = WITHOUT_SANITIZERS,
        **kwargs
    )
