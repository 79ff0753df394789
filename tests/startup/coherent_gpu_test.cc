// Cache-coherent GPUs, as with Grace. The CPU and a NIC may reach them by two unordered paths.

#include "protocols/startup/outfit.h"
#include "tests/startup/on_machine.h"

namespace weft::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class CoherentGpu : public OnMachine {
 protected:
  static void Assemble(const Machine& machine, const std::string& failing_call,
                       absl::FunctionRef<void(const startup::Outfit&)> body) {
    On(machine, {{"TEST_GPU_IS_COHERENT", "1"}, {"WEFT_DISABLE_GDR", "0"}}, [&] {
      cuda::LoadGdrCopy();
      cuda::Driver().Reset({.failing_call = failing_call});
      Log log;
      // Static, because the environment points into the injector until the process exits.
      static Publisher publisher(log);
      body(Must(startup::Outfit::Assemble(ReadProcessEnvironment(), publisher, log)));
    });
  }
};

TEST_F(CoherentGpu, TakesSignalsOverPcie) {
  Assemble(P5en(), "", [](const startup::Outfit& outfit) {
    Must(outfit.no_gpu_atomics);
    const std::span<std::byte> window = cuda::Driver().Allocate(kKiB, 0);
    cuda::Driver().TakeCalls();
    Must(outfit.gdrcopy->Map(window));
    EXPECT_THAT(cuda::Driver().TakeCalls(), testing::ElementsAre("gdr_pin_buffer_v2"));
  });
}

TEST_F(CoherentGpu, TakesNoSignalsByAnotherPathThanANicOnItsSwitchWritesBy) {
  Assemble(P5en(), "gdr_pin_buffer_v2", [](const startup::Outfit& outfit) {
    EXPECT_THAT(outfit.no_gpu_atomics.message(), HasSubstr("over PCIe, which takes GDRCopy 2.5"));
    EXPECT_EQ(outfit.gdrcopy, nullptr);
  });
}

TEST_F(CoherentGpu, TakesThemByTheDefaultPathIfNoNicIsOnItsSwitch) {
  Assemble(Bare("efa"), "gdr_pin_buffer_v2", [](const startup::Outfit& outfit) {
    Must(outfit.no_gpu_atomics);
    EXPECT_THAT(cuda::Driver().TakeCalls(), Contains("gdr_pin_buffer"));
  });
}

TEST_F(CoherentGpu, PromisesNoFailoverToANicThatCannotTakeItsBuffers) {
  On(Bare("efa"), {{"TEST_GPU_IS_COHERENT", "1"}, {"WEFT_REQUIRE", "failover"}}, [] {
    ShowGpus({"0000:B1:00.0"});
    {
      TestRank both_take_them;
      EXPECT_THAT(TakeRemarks(), Contains(HasSubstr("failover is available")));
      both_take_them.Listen();
    }
    sim::Simulator().SetRefusals(1, {.dma_bufs = true});
    TestRank rank;
    EXPECT_THAT(TakeRemarks(), Not(Contains(HasSubstr("failover is available"))));
    Warnings();
    ExpectRefusal(rank,
                  "WEFT_REQUIRE asks for failover, but a device has neither a second rail "
                  "nor a standby");
  });
}

}  // namespace
}  // namespace weft::test
