"""Runs clang-tidy, and with it clang's thread-safety analysis, as cached build actions."""

load("@clang//:paths.bzl", "TARGET_FLAGS")

_FLAGS = TARGET_FLAGS + [
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Wthread-safety",
    "-Wno-missing-field-initializers",
]

def _clang_tidy(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context

    # Without the precompiled header, a missing #include is an error.
    headers = [header for header in context.headers.to_list() if header.extension != "gch"]
    stamps = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if source.extension != "cc":
            continue
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (target.label.name, source.basename))
        args = ctx.actions.args()
        args.add_all([stamp, ctx.file._tool, "--quiet", source, "--"] + _FLAGS)
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(context.local_defines, format_each = "-D%s")
        args.add_all(context.quote_includes, before_each = "-iquote")
        args.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run_shell(
            inputs = [source, ctx.file._tool, ctx.file._config] + headers,
            outputs = [stamp],
            arguments = [args],
            command = 'stamp=$1; shift; "$@" >"$stamp" 2>&1 || { sed "s|$PWD/||" "$stamp"; exit 1; }',
            mnemonic = "ClangTidy",
            progress_message = "clang-tidy " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_tool": attr.label(default = "@clang//:clang-tidy", allow_single_file = True),
    },
)
