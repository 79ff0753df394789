"""Compiles a target's sources as one file, where only the time of a full build matters.

Sources of one target reach the same headers and instantiate the same templates.
"""

def as_one_source(name, attributes):
    """Joins a target's sources, except in the optimised build of the product.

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
    joined = [whole] + [source for source in sources if source not in parts]
    return attributes | {"srcs": select({
        Label(":whole"): joined,
        "//conditions:default": joined if native.package_name().startswith("tests/") else sources,
    })}
