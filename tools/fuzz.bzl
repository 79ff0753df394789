"""libFuzzer targets. They exist in the ASan build alone, which traces coverage in all they link."""

load("//tools:unity_build.bzl", "unity_cc_test")

def fuzz_target(name, runs = 100000, max_length = 4096, args = [], data = [], linkopts = [], **kwargs):
    """A test that fuzzes briefly from a fixed seed. `./dev fuzz` runs it for long.

    Args:
      name: The source is NAME.cc. The files in corpus/NAME, if any, are run first.
      runs: How many inputs the test tries. Keep it to a few seconds.
      max_length: The longest input, in bytes.
      args: More of libFuzzer's flags.
      data: As for cc_test.
      linkopts: As for cc_test.
      **kwargs: Passed to cc_test.
    """
    corpus = native.glob(["corpus/%s/*" % name], allow_empty = True)
    seeds = ",".join(["$(rootpath %s)" % path for path in corpus])
    unity_cc_test(
        name = name,
        srcs = [name + ".cc"],
        args = [
            "-seed=1",
            "-runs=%d" % runs,
            "-max_len=%d" % max_length,
            # A short run would end before its inputs had grown to full length.
            "-len_control=0",
            "-timeout=30",
        ] + (["-seed_inputs=" + seeds] if corpus else []) + args,
        data = data + corpus,
        linkopts = linkopts + ["-fsanitize=fuzzer"],
        tags = kwargs.pop("tags", []) + ["fuzzer"],
        target_compatible_with = select({
            "//tools:fuzzers": [],
            "//conditions:default": ["//tools:unavailable"],
        }),
        **kwargs
    )
