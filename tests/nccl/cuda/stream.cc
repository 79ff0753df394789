#include "tests/nccl/cuda/stream.h"

#include <pthread.h>

#include <thread>
#include <utility>

namespace weft::nccl_rig {

std::shared_future<void> Stream::Launch(std::function<void()> body) {
  std::promise<void> finished;
  std::shared_future<void> launched = finished.get_future();
  Guard guard(mutex_);
  std::thread([earlier = std::exchange(work_, {launched}), body = std::move(body),
               finished = std::move(finished)]() mutable {
    pthread_setname_np(pthread_self(), "cpu-kernel");
    for (const auto& work : earlier) work.wait();
    body();
    finished.set_value();
  }).detach();
  return launched;
}

void Stream::Add(const Work& work) {
  Guard guard(mutex_);
  ForgetFinished();
  work_.insert(work_.end(), work.begin(), work.end());
}

void Stream::Replace(Work work) {
  Guard guard(mutex_);
  work_ = std::move(work);
}

Stream::Work Stream::Unfinished() {
  Guard guard(mutex_);
  ForgetFinished();
  return work_;
}

void Stream::Synchronize() {
  for (const auto& work : Unfinished()) work.wait();
}

void Stream::ForgetFinished() {
  std::erase_if(work_, [](const auto& work) {
    return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

}  // namespace weft::nccl_rig
