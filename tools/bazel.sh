#!/usr/bin/env bash
# Runs the pinned Bazel, with its own JDK.
set -euo pipefail

prefix=$("$(dirname "$(readlink -f "$0")")/provision.sh" bazel)
# Not the package's own wrapper, which splits quoted arguments. The package keeps its helper programs
# under this output root; a copy that Bazel unpacks elsewhere cannot find its libraries.
JAVA_HOME="$prefix/lib/jvm" exec "$prefix/bin/bazel-real" \
  --output_user_root="$prefix/share/bazel" --max_idle_secs=900 "$@"
