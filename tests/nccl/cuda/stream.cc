#include "tests/nccl/cuda/stream.h"

#include <pthread.h>

#include <thread>
#include <utility>

namespace weft::nccl_rig {

std::shared_future<void> CudaStream::Launch(std::function<void()> body) {
  std::promise<void> finished;
  std::shared_future<void> launched = finished.get_future();
  LockGuard guard(mutex_);
  std::thread([earlier = std::exchange(work_, {launched}), body = std::move(body),
               finished = std::move(finished)]() mutable {
    pthread_setname_np(pthread_self(), "cpu-kernel");
    for (const auto& work : earlier) work.wait();
    body();
    finished.set_value();
  }).detach();
  return launched;
}

void CudaStream::Add(const Work& work) {
  LockGuard guard(mutex_);
  RemoveFinished();
  work_.insert(work_.end(), work.begin(), work.end());
}

void CudaStream::Replace(Work work) {
  LockGuard guard(mutex_);
  work_ = std::move(work);
}

CudaStream::Work CudaStream::Unfinished() {
  LockGuard guard(mutex_);
  RemoveFinished();
  return work_;
}

void CudaStream::Synchronize() {
  for (const auto& work : Unfinished()) work.wait();
}

void CudaStream::RemoveFinished() {
  std::erase_if(work_, [](const auto& work) {
    return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

}  // namespace weft::nccl_rig
