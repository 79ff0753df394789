#pragma once

#include <algorithm>
#include <cstring>

#include "tests/mpi_api/job.h"

namespace weft::test {

// An MPI window of zeroed memory, addressed in bytes. Construction and destruction are collective.
class Window {
 public:
  enum class Flavor { kCreated, kAllocated, kDynamic };

  Window(const Job& job, Flavor flavor, size_t size) : bases_(static_cast<size_t>(job.size)) {
    if (flavor == Flavor::kAllocated) {
      uint8_t* first = nullptr;
      MPI_Win_allocate(static_cast<MPI_Aint>(size), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                       static_cast<void*>(&first), &handle_);
      bytes_ = {first, size};
      std::ranges::fill(bytes_, 0);
    } else {
      own_.resize(size);
      bytes_ = own_;
    }
    if (flavor == Flavor::kCreated) {
      MPI_Win_create(own_.data(), static_cast<MPI_Aint>(size), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                     &handle_);
    } else if (flavor == Flavor::kDynamic) {
      MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &handle_);
      MPI_Win_attach(handle_, own_.data(), static_cast<MPI_Aint>(size));
      MPI_Aint base = 0;
      MPI_Get_address(own_.data(), &base);
      MPI_Allgather(&base, 1, MPI_AINT, bases_.data(), 1, MPI_AINT, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() { MPI_Win_free(&handle_); }

  MPI_Win handle() const { return handle_; }
  std::span<uint8_t> bytes() const { return bytes_; }
  MPI_Aint At(int rank, size_t offset) const {
    return bases_[static_cast<size_t>(rank)] + static_cast<MPI_Aint>(offset);
  }
  template <typename T>
  T Read(size_t offset) const {
    T value;
    std::memcpy(&value, &bytes_[offset], sizeof(T));
    return value;
  }

 private:
  Bytes own_;
  std::span<uint8_t> bytes_;
  std::vector<MPI_Aint> bases_;
  MPI_Win handle_ = MPI_WIN_NULL;
};

}  // namespace weft::test
