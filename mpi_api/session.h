#pragma once

#include <memory>
#include <tuple>

#include "mpi_api/accesses.h"
#include "mpi_api/messages.h"
#include "mpi_api/parameters.h"

namespace weft::mpi {

// The component's state from MPI_Init to MPI_Finalize.
class Session : Pinned {
 public:
  // Fills in the module's device capabilities, and publishes this rank's address.
  static absl::StatusOr<std::unique_ptr<Session>> Open(mca_btl_base_module_t& module,
                                                       const Parameters& parameters,
                                                       Publisher& publisher, Log& log);
  ~Session();

  template <typename Part>
  Part& part() {
    return *std::get<std::unique_ptr<Part>&>(std::tie(carrier_, directory_, messages_, accesses_));
  }

  // For a process that exits without MPI_Finalize.
  void PrepareForExit();

 private:
  explicit Session(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  static void OnPeerLost(const onesided::Callback::Report& report);
  absl::Status Start(mca_btl_base_module_t& module, const Parameters& parameters);

  const ForkMark fork_mark_;
  // Each of these holds references to the members above it.
  const std::shared_ptr<Node> node_;
  std::unique_ptr<Carrier> carrier_;
  std::unique_ptr<Directory> directory_;
  std::unique_ptr<Messages> messages_;
  std::unique_ptr<Accesses> accesses_;
};

}  // namespace weft::mpi
