#pragma once

#include <memory>
#include <tuple>

#include "mpi_api/btl_rdma.h"
#include "mpi_api/btl_send.h"
#include "mpi_api/parameters.h"

namespace weft::mpi {

// The component's state from MPI_Init to MPI_Finalize.
class Session : NonMovable {
 public:
  // Fills in the module's device capabilities, and publishes this rank's address.
  static absl::StatusOr<std::unique_ptr<Session>> Open(mca_btl_base_module_t& module,
                                                       const Parameters& parameters,
                                                       EnvInjector& injector, Log& log);
  ~Session();

  template <typename Part>
  Part& part() {
    return *std::get<std::unique_ptr<Part>&>(std::tie(btl_, procs_, send_, rdma_));
  }

  // For a process that exits without MPI_Finalize.
  void PrepareForExit();

 private:
  explicit Session(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

  static void OnPeerLost(const onesided::Callback::Args& result);
  absl::Status Start(mca_btl_base_module_t& module, const Parameters& parameters);

  const ForkDetector fork_detector_;
  // Each of these holds references to the members above it.
  const std::shared_ptr<Runtime> runtime_;
  std::unique_ptr<BtlModule> btl_;
  std::unique_ptr<ProcTable> procs_;
  std::unique_ptr<BtlSend> send_;
  std::unique_ptr<BtlRdma> rdma_;
};

}  // namespace weft::mpi
