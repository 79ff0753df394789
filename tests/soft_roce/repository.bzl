"""A repository over what provision.sh unpacks."""

_UNSUPPORTED_MACHINE = 77

def _soft_roce(ctx):
    script = Label("//tests/soft_roce:provision.sh")
    ctx.watch(script)

    # The cache holds only the packages that the machine lacks.
    ctx.watch("/var/lib/dpkg/status")
    result = ctx.execute([ctx.path(script)], timeout = 3600)
    if result.return_code not in (0, _UNSUPPORTED_MACHINE):
        fail(result.stderr)
    prefix = result.stdout.strip()
    if prefix:
        ctx.watch(prefix + "/.complete")
    ctx.file("paths.bzl", "PREFIX = %r\nWHY_ABSENT = %r\n" % (prefix, "" if prefix else result.stderr.strip()))
    ctx.file("BUILD.bazel")

soft_roce = repository_rule(
    implementation = _soft_roce,
    environ = ["WEFTDEV_CACHE", "XDG_CACHE_HOME", "HOME"],
    doc = "QEMU and a kernel with Soft-RoCE, or the reason why this machine cannot have them.",
)
