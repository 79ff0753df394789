"""Compiles a target's sources as one file.

Sources of one target reach the same headers and instantiate the same templates, so this takes a
fraction of the time. It also lets the compiler inline across them.
"""

def as_one_source(name, attributes):
    """Joins a target's sources.

    Args:
      name: The target's.
      attributes: Those of a cc_library, cc_binary or cc_test.

    Returns:
      The attributes to declare it with.
    """
    sources = attributes.get("srcs")
    if type(sources) != "list" or native.repository_name() != "@":
        return attributes
    parts = [source for source in sources if str(source).endswith(".cc")]
    if len(parts) < 2:
        return attributes

    # .bazelrc knows tests by the end of their names.
    is_test = any([part.endswith("_test.cc") for part in parts])
    whole = name + (".whole_test.cc" if is_test else ".whole.cc")
    native.genrule(
        name = name + ".whole",
        srcs = parts,
        outs = [whole],
        cmd = """for part in $(SRCS); do echo "#line 1 \\"$$part\\"" && cat "$$part"; done >$@""",
        tags = ["manual"],
        visibility = ["//visibility:private"],
    )
    return attributes | {"srcs": [whole] + [source for source in sources if source not in parts]}
