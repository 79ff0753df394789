// Formats the report as JSON. docs/doctor.md describes the keys.

#include "cli/terminal/json.h"

#include "cli/doctor/output.h"
#include "cli/doctor/verdict.h"
#include "protocols/link/handle.h"

namespace weft::doctor {
namespace {

using terminal::Json;

template <typename T>
Json NullUnless(bool known, const T& value) {
  return known ? Json(value) : Json();
}

Json NullIfEmpty(const std::string& text) { return NullUnless(!text.empty(), text); }

Json JsonOf(const Software& software) {
  return Json::Object({{"path", NullIfEmpty(software.path)},
                       {"version", NullIfEmpty(software.version)},
                       {"why_absent", NullIfEmpty(software.why_absent)}});
}

Json JsonOf(const KeptNic& nic) {
  return Json::Object(
      {{"name", nic.name},
       {"device", nic.device},
       {"rail", nic.rail},
       {"megabits_per_second", NullUnless(nic.megabits_per_second != 0, nic.megabits_per_second)},
       {"gpudirect", nic.gpu_direct},
       {"pci_address", NullIfEmpty(nic.pci_address)},
       {"ip_address", NullIfEmpty(nic.ip_address)}});
}

Json JsonOf(const RejectedNic& nic) { return Json::Object({{"name", nic.name}, {"why", nic.why}}); }

Json JsonOf(const SettingInUse& setting) {
  return Json::Object(
      {{"name", setting.name}, {"value", setting.value}, {"source", setting.source}});
}

Json JsonOf(const RailReport& rail) {
  const bool works = rail.works();
  const double latency = std::chrono::duration<double, std::micro>(rail.latency()).count();
  return Json::Object(
      {{"nic", rail.nic.name},
       {"peer_nic", rail.peer_nic.name},
       {"verdict", VerdictOn(rail)},
       {"latency_microseconds", NullUnless(works, latency)},
       {"bytes_per_second_out", NullUnless(works, rail.here.bytes_per_second)},
       {"bytes_per_second_in", NullUnless(works, rail.there.bytes_per_second)},
       {"bytes_checked", NullUnless(works, rail.here.checked_bytes + rail.there.checked_bytes)}});
}

Json JsonOf(const Finding& finding) {
  constexpr std::array kPlaces = {"here", "peer", "between"};
  return Json::Object(
      {{"severity", finding.severity == Finding::Severity::kAdvice ? "advice" : "problem"},
       {"where", kPlaces[static_cast<size_t>(finding.place)]},
       {"text", finding.text},
       {"fix", NullIfEmpty(finding.fix)}});
}

template <typename T>
Json ListOf(const std::vector<T>& items) {
  Json list = Json::Array();
  for (const T& item : items) list.Append(JsonOf(item));
  return list;
}

Json JsonOf(const Checkup& node) {
  const bool started = node.started();
  return Json::Object(
      {{"host", node.host},
       {"weft_version", node.weft_version},
       {"libfabric", JsonOf(node.libfabric)},
       {"cuda", JsonOf(node.cuda)},
       {"gpus", node.gpus},
       {"provider", NullUnless(started, node.provider)},
       {"protocol", NullUnless(started, link::NameOf(link::ProtocolId{node.protocol}))},
       {"gpudirect", node.gpu_direct},
       {"gpudirect_detail", NullIfEmpty(node.about_gpu_direct)},
       {"failover_detail", NullIfEmpty(node.about_failover)},
       {"nccl_protocols", NullUnless(started, link::NcclProtoFor(node.ll_protocols))},
       {"locked_memory_limit_bytes",
        NullUnless(node.lockable_bytes != Checkup::kUnlimited, node.lockable_bytes)},
       {"nics", ListOf(node.nics)},
       {"rejected", ListOf(node.rejected)}});
}

}  // namespace

std::string AsJson(const Report& report) {
  return Json::Object({{"healthy", report.healthy},
                       {"findings", ListOf(report.findings)},
                       {"node", JsonOf(report.node)},
                       {"peer", report.peer ? JsonOf(*report.peer) : Json()},
                       {"rails", ListOf(report.rails)},
                       {"settings", ListOf(report.node.settings)}})
      .Text();
}

}  // namespace weft::doctor
