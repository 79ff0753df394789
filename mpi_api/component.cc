// The C boundary: the one symbol that Open MPI looks up, and the module's function table.

#include <cstdlib>

#include "mpi_api/session.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/output.h"

namespace weft::mpi {
namespace {

// The component's only global. It is never destroyed, as the environment may point into it.
struct Root : Pinned {
  static Root& Get() {
    static Root& root =
        *std::make_unique<Root>().release();  // NOLINT(*-non-const-global-variables)
    return root;
  }

  mca_btl_base_module_t module{};
  Parameters parameters;
  Log log;
  Publisher publisher{log};
  std::unique_ptr<Session> session;
};

template <auto kMethod>
struct Entry;

// Adapts a method of one of the session's parts to a C function for the module's table.
template <typename Part, typename Result, typename... Arguments,
          Result (Part::*kMethod)(Arguments...)>
struct Entry<kMethod> {
  static Result Call(mca_btl_base_module_t*, Arguments... arguments) noexcept {
    Session& session = *Root::Get().session;
    try {
      return (session.part<Part>().*kMethod)(arguments...);
    } catch (const std::exception& error) {
      session.part<Carrier>().EndJob(absl::InternalError(error.what()));
    }
  }
};

int Progress() noexcept {
  return Root::Get().session != nullptr ? Entry<&Carrier::Progress>::Call(nullptr) : 0;
}

int Finalize(mca_btl_base_module_t*) noexcept {
  Root& root = Root::Get();
  root.session.reset();
  root.log.SetSink(nullptr);
  return OPAL_SUCCESS;
}

void OnExit() noexcept {
  if (const auto& session = Root::Get().session) session->PrepareForExit();
}

int Register() noexcept;

void WriteVerbosely(Severity, const std::string& text, Log::Where) {
  opal_output(opal_btl_base_framework.framework_output, "btl:weft: %s", text.c_str());
}

mca_btl_base_module_t** Initialize(int* count, bool, bool) noexcept try {
  *count = 0;
  Root& root = Root::Get();
  if (opal_output_get_verbosity(opal_btl_base_framework.framework_output) > 0) {
    root.log.SetSink(WriteVerbosely);
  }
  auto session = Session::Open(root.module, root.parameters, root.publisher, root.log);
  if (!session.ok()) {
    // Open MPI would silently fall back to another component.
    root.log.Alert(absl::StrCat("cannot start under Open MPI: ", session.status().message()));
    return nullptr;
  }
  // NOLINTNEXTLINE(cppcoreguidelines-no-malloc): Open MPI frees the list.
  auto** modules = static_cast<mca_btl_base_module_t**>(std::malloc(sizeof(void*)));
  if (modules == nullptr) throw std::bad_alloc();
  modules[(*count)++] = &root.module;
  root.session = *std::move(session);
  // Registered after libfabric is loaded, so that it runs before libfabric's destructors.
  std::atexit(OnExit);
  return modules;
} catch (const std::exception& error) {
  std::ignore = Survive(error);
  return nullptr;
}

}  // namespace
}  // namespace weft::mpi

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
[[gnu::visibility("default")]] constinit mca_btl_base_component_t mca_btl_weft_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("weft"),
                    .mca_register_component_params = weft::mpi::Register},
    .btl_init = weft::mpi::Initialize,
    .btl_progress = weft::mpi::Progress,
};

namespace weft::mpi {
namespace {

int Register() noexcept try {
  Root& root = Root::Get();
  root.module = {
      .btl_component = &mca_btl_weft_component,
      .btl_add_procs = Entry<&Directory::Add>::Call,
      .btl_del_procs = Entry<&Directory::Remove>::Call,
      .btl_finalize = Finalize,
      .btl_alloc = Entry<&Messages::Allocate>::Call,
      .btl_free = Entry<&Messages::Free>::Call,
      .btl_prepare_src = Entry<&Messages::Prepare>::Call,
      .btl_send = Entry<&Messages::Send>::Call,
      .btl_sendi = Entry<&Messages::SendImmediate>::Call,
      .btl_put = Entry<&Accesses::Put>::Call,
      .btl_get = Entry<&Accesses::Get>::Call,
      .btl_dump = mca_btl_base_dump,
      .btl_atomic_op = Entry<&Accesses::Apply>::Call,
      .btl_atomic_fop = Entry<&Accesses::FetchAndApply>::Call,
      .btl_atomic_cswap = Entry<&Accesses::CompareAndSwap>::Call,
      .btl_register_mem = Entry<&Accesses::Register>::Call,
      .btl_deregister_mem = Entry<&Accesses::Deregister>::Call,
      .btl_register_error = Entry<&Carrier::SetErrorHandler>::Call,
      .btl_flush = Entry<&Carrier::Flush>::Call,
  };
  return RegisterParameters(mca_btl_weft_component.btl_version, root.module, root.parameters);
} catch (const std::exception& error) {
  std::ignore = Survive(error);
  return OPAL_ERR_OUT_OF_RESOURCE;
}

}  // namespace
}  // namespace weft::mpi
