"""Runs clang-tidy, and with it clang's thread-safety analysis, as cached build actions."""

load("@clang//:paths.bzl", "CLANG_PREFIX", "TARGET_FLAGS")
load("@pinned//:paths.bzl", "PRECOMPILED", "PREFIX")

_FLAGS = TARGET_FLAGS + [
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Wreserved-identifier",
    "-Wthread-safety",
    "-Wno-missing-field-initializers",
]

# The linter disregards #line, so this gives each finding in joined sources its true place.
_RUN = """
stamp=$1 source=$4
shift
"$@" >"$stamp" 2>&1 && exit
sed "s|$PWD/||" "$stamp" | awk -F: -v OFS=: -v source="$source" '
  NR == FNR {
    if (split($0, word, "\\"") && word[1] == "#line 1 ") { part = word[2]; start = FNR }
    if (part) place[FNR] = part ":" FNR - start
    next
  }
  $1 == source && $2 in place { $0 = place[$2] substr($0, length($1 $2) + 2) }
  { print }' "$source" -
exit 1
"""

def _header_for_clang_tidy(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    args = ctx.actions.args()
    args.add_all(_FLAGS + ["-x", "c++-header", "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"])
    args.add_all(["-isystem", PREFIX + "/include", PRECOMPILED + "/" + ctx.file.src.basename, "-o", output])
    ctx.actions.run(
        executable = CLANG_PREFIX + "/bin/clang-22",
        arguments = [args],
        inputs = [ctx.file.src] + ctx.files.hdrs,
        outputs = [output],
        mnemonic = "CppPrecompile",
    )
    return [DefaultInfo(files = depset([output]))]

header_for_clang_tidy = rule(
    implementation = _header_for_clang_tidy,
    attrs = {
        "hdrs": attr.label_list(allow_files = True, doc = "What `src` includes from its own folder."),
        "src": attr.label(allow_single_file = True),
    },
)

def _clang_tidy(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context

    headers = [header for header in context.headers.to_list() if header.extension != "gch"]
    uses_gtest = any([header.basename == "gmock.h" for header in headers])
    precompiled = ctx.file._test_header if uses_gtest else ctx.file._common_header
    stamps = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if source.extension != "cc":
            continue
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (target.label.name, source.basename))
        args = ctx.actions.args()
        args.add_all([stamp, ctx.file._tool, "--quiet", source, "--", "-include-pch", precompiled] + _FLAGS)
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(context.local_defines, format_each = "-D%s")
        args.add_all(context.quote_includes, before_each = "-iquote")
        args.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run_shell(
            inputs = [source, precompiled, ctx.file._tool, ctx.file._config] + headers,
            outputs = [stamp],
            arguments = [args],
            command = _RUN,
            mnemonic = "ClangTidy",
            progress_message = "clang-tidy " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_common_header": attr.label(default = "//tools:common_for_clang_tidy", allow_single_file = True),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_test_header": attr.label(default = "//tools:test_for_clang_tidy", allow_single_file = True),
        "_tool": attr.label(default = "@clang//:clang-tidy", allow_single_file = True),
    },
)
