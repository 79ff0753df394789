// The C boundary: the one symbol that Open MPI looks up, and the module's function table.

#include <cstdlib>

#include "mpi_api/session.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/output.h"

namespace weft::mpi {
namespace {

// The component's only global. It is never destroyed, as the environment may point into it.
struct ComponentState : NonMovable {
  static ComponentState& Get() {
    static ComponentState& state =
        *std::make_unique<ComponentState>().release();  // NOLINT(*-non-const-global-variables)
    return state;
  }

  mca_btl_base_module_t module{};
  Parameters parameters;
  Log log;
  EnvInjector env_injector{log};
  std::unique_ptr<Session> session;
};

template <auto kMethod>
struct Trampoline;

// Adapts a method of one of the session's parts to a C function for the module's table.
template <typename Part, typename Result, typename... Arguments,
          Result (Part::*kMethod)(Arguments...)>
struct Trampoline<kMethod> {
  static Result Call(mca_btl_base_module_t*, Arguments... arguments) noexcept {
    Session& session = *ComponentState::Get().session;
    try {
      return (session.part<Part>().*kMethod)(arguments...);
    } catch (const std::exception& error) {
      session.part<BtlModule>().AbortJob(absl::InternalError(error.what()));
    }
  }
};

int Progress() noexcept {
  return ComponentState::Get().session != nullptr ? Trampoline<&BtlModule::Progress>::Call(nullptr)
                                                  : 0;
}

int Finalize(mca_btl_base_module_t*) noexcept {
  ComponentState& state = ComponentState::Get();
  state.session.reset();
  state.log.SetSink(nullptr);
  return OPAL_SUCCESS;
}

void OnExit() noexcept {
  if (const auto& session = ComponentState::Get().session) session->PrepareForExit();
}

int Register() noexcept;

void LogToOpalOutput(Severity, const std::string& text, Log::Location) {
  opal_output(opal_btl_base_framework.framework_output, "btl:weft: %s", text.c_str());
}

mca_btl_base_module_t** Initialize(int* count, bool, bool) noexcept try {
  *count = 0;
  ComponentState& state = ComponentState::Get();
  if (opal_output_get_verbosity(opal_btl_base_framework.framework_output) > 0) {
    state.log.SetSink(LogToOpalOutput);
  }
  auto session = Session::Open(state.module, state.parameters, state.env_injector, state.log);
  if (!session.ok()) {
    // Open MPI would silently fall back to another component.
    state.log.WarnToStderr(
        absl::StrCat("cannot start under Open MPI: ", session.status().message()));
    return nullptr;
  }
  // NOLINTNEXTLINE(cppcoreguidelines-no-malloc): Open MPI frees the list.
  auto** modules = static_cast<mca_btl_base_module_t**>(std::malloc(sizeof(void*)));
  if (modules == nullptr) throw std::bad_alloc();
  modules[(*count)++] = &state.module;
  state.session = *std::move(session);
  // Registered after libfabric is loaded, so that it runs before libfabric's destructors.
  std::atexit(OnExit);
  return modules;
} catch (const std::exception& error) {
  std::ignore = ResultFromException(error);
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
  ComponentState& state = ComponentState::Get();
  state.module = {
      .btl_component = &mca_btl_weft_component,
      .btl_add_procs = Trampoline<&ProcTable::AddProcs>::Call,
      .btl_del_procs = Trampoline<&ProcTable::DelProcs>::Call,
      .btl_finalize = Finalize,
      .btl_alloc = Trampoline<&BtlSend::Allocate>::Call,
      .btl_free = Trampoline<&BtlSend::Free>::Call,
      .btl_prepare_src = Trampoline<&BtlSend::Prepare>::Call,
      .btl_send = Trampoline<&BtlSend::Send>::Call,
      .btl_sendi = Trampoline<&BtlSend::SendImmediate>::Call,
      .btl_put = Trampoline<&BtlRdma::Put>::Call,
      .btl_get = Trampoline<&BtlRdma::Get>::Call,
      .btl_dump = mca_btl_base_dump,
      .btl_atomic_op = Trampoline<&BtlRdma::AtomicOp>::Call,
      .btl_atomic_fop = Trampoline<&BtlRdma::AtomicFetchOp>::Call,
      .btl_atomic_cswap = Trampoline<&BtlRdma::CompareAndSwap>::Call,
      .btl_register_mem = Trampoline<&BtlRdma::Register>::Call,
      .btl_deregister_mem = Trampoline<&BtlRdma::Deregister>::Call,
      .btl_register_error = Trampoline<&BtlModule::SetErrorHandler>::Call,
      .btl_flush = Trampoline<&BtlModule::Flush>::Call,
  };
  return RegisterParameters(mca_btl_weft_component.btl_version, state.module, state.parameters);
} catch (const std::exception& error) {
  std::ignore = ResultFromException(error);
  return OPAL_ERR_OUT_OF_RESOURCE;
}

}  // namespace
}  // namespace weft::mpi
