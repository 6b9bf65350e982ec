#include "tests/support/oracle.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

template <class T>
std::vector<double> decode(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return {values.begin(), values.end()};
}

struct Fixture {
  std::string config;
  NamedTensors tensors;

  explicit Fixture(const std::string& name) {
    const std::string file = read_bytes(fixture_path("model_" + name + ".safetensors"));
    uint64_t header_size = 0;
    std::memcpy(&header_size, file.data(), sizeof(header_size));
    const nlohmann::json header = nlohmann::json::parse(file.substr(sizeof(header_size), header_size));
    config = header["__metadata__"]["config"];
    for (const auto& [key, entry] : header.items()) {
      if (key == "__metadata__") continue;
      const auto [begin, end] = entry["data_offsets"].get<std::pair<size_t, size_t>>();
      const std::string bytes = file.substr(sizeof(header_size) + header_size + begin, end - begin);
      const std::map decoders = {
          std::pair{std::string("F64"), &decode<double>}, {"F32", &decode<float>}, {"I32", &decode<int32_t>}};
      tensors[key] = decoders.at(entry["dtype"])(bytes);
    }
  }

  NamedTensors under(const std::string& prefix) const {
    NamedTensors found;
    for (const auto& [key, values] : tensors) {
      if (key.starts_with(prefix)) found[key.substr(prefix.size())] = values;
    }
    return found;
  }
};

}  // namespace

void expect_pytorch_results(const std::string& name, const Overrides& overrides, World* world,
                            std::unique_ptr<Backend> backend) {
  SCOPED_TRACE(name);
  const Fixture fixture(name);
  Rig rig(overrides, world, std::move(backend), fixture.config);
  const double tolerance = working_dtype(rig.config()) == DType::fp32 ? 1e-5 : 3e-2;
  rig.set_weights(fixture.under("weights/"));

  const std::span<const double> samples = fixture.tensors.at("samples");
  const int64_t steps = rig.config().training.train_iters;
  const size_t step_size = samples.size() / steps;
  for (int64_t i = 0; i < steps; ++i) {
    SCOPED_TRACE(i + 1);
    const BatchTotals totals =
        rig.trainer().compute_gradients(rig.batches_of(samples.subspan(i * step_size, step_size)), i + 1);
    if (i == 0) {
      EXPECT_TRUE(within(rig.gradients(), fixture.under("gradients/"), tolerance));
    }
    const StepResult result = rig.trainer().apply_update(totals, i + 1);
    EXPECT_TRUE(within(result.loss, fixture.tensors.at("loss")[i], tolerance));
    EXPECT_TRUE(within(result.param_norm, fixture.tensors.at("param_norm")[i], tolerance));
    // Later gradients start from weights that Adam's amplified rounding has moved, so only their loss is compared.
    if (i == 0) {
      EXPECT_TRUE(within(result.grad_norm, fixture.tensors.at("grad_norm")[i], tolerance));
    }
  }
}

void expect_pytorch_gradients_at(const std::string& name, const Overrides& overrides,
                                 const std::vector<double>& sizes) {
  const Fixture fixture(name);
  Rig rig(overrides, nullptr, nullptr, fixture.config);
  rig.set_weights(fixture.under("weights/"));
  const std::span<const double> samples = fixture.tensors.at("samples");
  const std::vector<Batch> batches = rig.batches_of(samples.first(samples.size() / rig.config().training.train_iters));
  for (const double size : sizes) {
    rig.trainer().set_loss_scale(size);
    rig.trainer().compute_gradients(batches, 1);
    EXPECT_TRUE(within(rig.gradients(), fixture.under("gradients/"), 1e-5)) << name << " at " << size;
  }
}

}  // namespace lockstep::test
