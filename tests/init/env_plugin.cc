// An NCCL environment plugin that resolves NAME only from the variable SITE_NAME.

#include <cstdlib>
#include <string>

namespace {

const char* Get(const char* name) {
  return std::getenv((std::string("SITE_") + name).c_str());  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

struct Table {
  const char* name;
  void* init;
  void* finalize;
  const char* (*get)(const char* name);
};

// NOLINTNEXTLINE(readability-identifier-naming): NCCL's name for it
extern "C"
    [[gnu::visibility("default")]] const Table ncclEnvPlugin_v1 = {.name = "site", .get = Get};
