#include "training/plan/hardware.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "core/system/file.h"
#include "training/config/field.h"
#include "training/config/yaml.h"

namespace lockstep {
namespace {

struct ProfileKey {
  enum class Use : std::uint8_t { always, optional, for_a_gpu, for_a_cpu };
  std::string_view name;
  Field field;
  Use use = Use::always;
};

std::vector<ProfileKey> profile_keys(Hardware& hardware) {
  using namespace fields;
  using enum ProfileKey::Use;
  constexpr Interval kRate{.low = 1e-6, .high = 1e9};
  constexpr Interval kShare{.low = 1e-6, .high = 10};  // work is counted generously, so a rate can pass the peak
  constexpr Interval kDelay{.high = 1e9};
  const Field device = choice(
      {"cpu", "cuda"}, [&hardware] { return hardware.is_gpu() ? 1 : 0; },
      [&hardware](size_t index) { hardware.device = index == 0 ? Device::cpu : Device::cuda; });
  return {{"name", text(hardware.name)},
          {"device", device},
          {"architecture", integer(hardware.architecture, 80, 999), for_a_gpu},
          {"threads", integer(hardware.threads, 1, 1024), for_a_cpu},
          {"ranks_per_host", integer(hardware.ranks_per_host, 1, 1 << 20)},
          {"memory_gib", number(hardware.memory_gib, kRate)},
          {"fp32_tflops", number(hardware.fp32_tflops, kRate), optional},
          {"bf16_tflops", number(hardware.bf16_tflops, kRate), optional},
          {"fp16_tflops", number(hardware.fp16_tflops, kRate), optional},
          {"fp8_tflops", number(hardware.fp8_tflops, kRate), optional},
          {"product_efficiency", number(hardware.product_efficiency, kShare)},
          {"product_edge", integer(hardware.product_edge, 0, 65536)},
          {"attention_efficiency", number(hardware.attention_efficiency, kShare)},
          {"portable_attention_efficiency", number(hardware.portable_attention_efficiency, kShare), for_a_gpu},
          {"elementwise_gb_per_sec", number(hardware.elementwise_gb_per_sec, kRate)},
          {"optimizer_gb_per_sec", number(hardware.optimizer_gb_per_sec, kRate)},
          {"op_microseconds", number(hardware.op_microseconds, kDelay)},
          {"host_gb_per_sec", number(hardware.host.gb_per_sec, kRate)},
          {"host_microseconds", number(hardware.host.microseconds, kDelay)},
          {"network_gb_per_sec", number(hardware.network.gb_per_sec, kRate)},
          {"network_microseconds", number(hardware.network.microseconds, kDelay)}};
}

std::vector<YamlNode::Entry> load_profile(const std::string& yaml, const std::string& source) {
  const std::vector<YamlNode::Pointer> documents = read_yaml(yaml, source);
  if (documents.size() != 1 || !documents[0]->is_mapping())
    refuse("{}: a hardware profile is one mapping of keys; --save-hardware writes an example", source);
  return documents[0]->entries;
}

}  // namespace

double Hardware::peak_flops(DType dtype) const {
  return 1e12 * (is_fp8(dtype)          ? fp8_tflops
                 : dtype == DType::bf16 ? bf16_tflops
                 : dtype == DType::fp16 ? fp16_tflops
                                        : fp32_tflops);
}

Hardware parse_hardware(const std::string& yaml, const std::string& source) {
  Hardware hardware;
  const std::vector<ProfileKey> keys = profile_keys(hardware);
  std::set<std::string_view> given;
  for (const auto& [name, line, value] : load_profile(yaml, source)) {
    const std::string place = fmt::format("{}:{}", source, line);
    const auto key = std::ranges::find(keys, name, &ProfileKey::name);
    if (key == keys.end()) refuse("{}: a hardware profile has no key {}; --save-hardware writes them", place, name);
    if (!given.insert(key->name).second) refuse("{}: {} is given twice", place, name);
    if (!value->is_scalar() || !key->field.read({RawValue::Kind::scalar, value->text}))
      refuse("{}: {} must be {}", place, name, key->field.type);
  }
  for (const auto& [name, field, use] : keys) {  // `device` comes before the keys that depend on it
    using enum ProfileKey::Use;
    const bool is_needed = use == always || use == (hardware.is_gpu() ? for_a_gpu : for_a_cpu);
    if (is_needed && !given.contains(name)) refuse("{}: {} is missing; it must be {}", source, name, field.type);
    if (!is_needed && use != optional && given.contains(name))
      refuse("{}: {} applies only with device {}", source, name, hardware.is_gpu() ? "cpu" : "cuda");
  }
  return hardware;
}

Hardware read_hardware(const std::string& name) {
  if (const std::string_view yaml = shipped_profile(name); !yaml.empty())
    return parse_hardware(std::string(yaml), name);
  if (is_missing(name))
    refuse("--hardware takes a100, h100, h200, b200, local or a profile's file, and there is no file {}", name);
  return parse_hardware(read_text_file(name, kMiB), name);
}

std::string hardware_as_yaml(Hardware hardware) {
  std::string yaml;
  for (const ProfileKey& key : profile_keys(hardware)) {
    if (const std::optional<std::string> value = key.field.write()) yaml += fmt::format("{}: {}\n", key.name, *value);
  }
  return yaml;
}

void place_on(const Hardware& hardware, Config& config) {
  config.run.device = hardware.device;
  Precision& precision = config.run.precision;
  if (precision == Precision::automatic) precision = automatic_precision(config, hardware.bf16_tflops > 0);
  const bool lacks_fp8 = precision == Precision::fp8 && hardware.fp8_tflops == 0;
  if (!lacks_fp8 && hardware.peak_flops(working_dtype(config)) > 0) return;
  config.reject("run.precision", fmt::format("is {}, but the profile of {} has no {}_tflops", precision_name(config),
                                             hardware.name, lacks_fp8 ? "fp8" : name_of(working_dtype(config))));
}

}  // namespace lockstep
